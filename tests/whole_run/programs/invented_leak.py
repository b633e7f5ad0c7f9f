"""A plain model that leaks nothing. Arguments: the batch size, and the layers."""

import sys

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(
        *[
            nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
            for _ in range(int(sys.argv[2]))
        ]
    )
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(5):
    optimizer.zero_grad()
    model(torch.empty(int(sys.argv[1]), 256, 256, device="cuda")).square().mean().backward()
    optimizer.step()
