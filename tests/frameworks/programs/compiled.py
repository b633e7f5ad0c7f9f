"""Trains under torch.compile, and prints PyTorch's own peaks at the end of each step."""

import json
import sys

import torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.GELU(), nn.Flatten(), nn.Linear(32 * 62 * 62, 10)
).cuda()
optimizer = torch.optim.Adam(model.parameters())
compiled = model if sys.argv[1] == "eager" else torch.compile(model, mode=sys.argv[1])
for _ in range(5):
    images, labels = torch.zeros(64, 16, 64, 64).cuda(), torch.zeros(64, dtype=torch.int64).cuda()
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(compiled(images), labels)
    loss.backward()
    optimizer.step()
print(json.dumps([torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()]))
