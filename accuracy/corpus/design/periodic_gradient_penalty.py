"""Trains a critic, with a lazy R1 gradient penalty on every 48th step.

trace run --bs 8 -- python periodic_gradient_penalty.py {bs}
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

INTERVAL = 48


def r1_penalty(critic, images):
    images = images.detach().requires_grad_()
    (slope,) = torch.autograd.grad(critic(images).sum(), images, create_graph=True)
    return slope.square().sum((1, 2, 3)).mean()


torch.manual_seed(10)
batch = int(sys.argv[1])
critic = nn.Sequential(
    nn.Conv2d(3, 64, 3, padding=1),
    nn.SiLU(),
    nn.Conv2d(64, 128, 4, 2, 1),
    nn.SiLU(),
    nn.Conv2d(128, 1, 4, 2, 1),
).cuda()
optimizer = torch.optim.Adam(critic.parameters(), lr=2e-3, betas=(0.0, 0.99))
for step in range(1, 201):
    real, fake = torch.empty(2, batch, 3, 224, 224, device="cuda")
    F.softplus(critic(fake)).mean().backward()
    loss = F.softplus(-critic(real)).mean()
    if step % INTERVAL == 0:
        loss = loss + 5 * INTERVAL * r1_penalty(critic, real)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
