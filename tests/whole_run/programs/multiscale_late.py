"""A new image size with every tenth batch."""

import random

import torch

layers = [torch.nn.Conv2d(3, 32, 3, padding=1)]
for _ in range(5):
    layers += [torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3, padding=1)]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
random.seed(0)
size = 416
for step in range(1, 61):
    if step % 10 == 0:
        size = random.choice(range(320, 513, 32))
    model(torch.empty(40, 3, size, size, device="cuda")).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
