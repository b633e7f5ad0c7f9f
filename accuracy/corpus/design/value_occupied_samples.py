"""Trains a radiance field, which after a warm-up shades the points that it finds occupied.

trace run --bs 16 -- python value_occupied_samples.py --views {bs}
"""

import argparse

import torch
from torch import nn


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.density = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 1))
        self.colour = nn.Sequential(nn.Linear(32, 256), nn.SiLU(), nn.Linear(256, 3))

    def forward(self, points, shade):
        density = self.density(points).squeeze(1).sigmoid()
        loss = density.mean()
        if shade:
            occupied = points[density > 0.01]
            loss = loss + self.colour(occupied).square().sum() / len(points)
        return loss


parser = argparse.ArgumentParser()
parser.add_argument("--views", type=int, default=16)
args = parser.parse_args()
torch.manual_seed(0)
field = Field().cuda()
optimizer = torch.optim.Adam(field.parameters(), lr=1e-2)
for step in range(130):
    points = torch.empty(args.views * 32768, 32, device="cuda")
    field(points, shade=step >= 94).backward()
    optimizer.step()
    optimizer.zero_grad()
