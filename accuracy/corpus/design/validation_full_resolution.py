"""Trains a denoiser on crops, and validates it on whole images every 137 steps.

trace run --bs 16 -- python validation_full_resolution.py {bs}
"""

import sys

import torch
from torch import nn


def psnr(model, batch):
    model.eval()
    total = 0.0
    with torch.no_grad():
        for _ in range(6):
            noisy = torch.empty(batch, 3, 480, 640, device="cuda")
            total += -10 * (model(noisy) - noisy).square().mean().log10().item()
    model.train()
    return total / 6


torch.manual_seed(0)
batch = int(sys.argv[1])
model = nn.Sequential(
    nn.Conv2d(3, 64, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(64, 64, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(64, 3, 3, padding=1),
).cuda()
optimizer = torch.optim.Adam(model.parameters())
for step in range(1, 301):
    crops = torch.empty(batch, 3, 192, 192, device="cuda")
    nn.functional.mse_loss(model(crops), crops).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 137 == 0:
        print(step, psnr(model, batch))
