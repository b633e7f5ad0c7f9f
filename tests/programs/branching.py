"""A small model of uneven layers, with skips and writes in place that are drawn from a seed."""

import random
import sys

import torch
from torch import nn
from torch.nn import functional

seed, depth, batch = map(int, sys.argv[1:])
draw = random.Random(seed)
ACTIVATIONS = (functional.gelu, torch.relu_, lambda x: x * x.sigmoid(), lambda x: x.exp().log1p())


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        hidden = draw.choice((256, 1024, 2048))
        self.up = nn.Parameter(torch.empty(hidden, width))
        self.down = nn.Parameter(torch.empty(width, hidden))
        self.activation = draw.choice(ACTIVATIONS)

    def forward(self, x):
        return functional.linear(self.activation(functional.linear(x, self.up)), self.down)


class Branching(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.ModuleList(Layer(width) for _ in range(depth))
        self.skips = [draw.randrange(i + 1) if draw.random() < 0.5 else None for i in range(depth)]

    def forward(self, x):
        seen = []
        for layer, skip in zip(self.layers, self.skips, strict=True):
            seen.append(x)
            x = layer(x) if skip is None else layer(x) + seen[skip]
        return x


with torch.device("cuda"):
    model = Branching(512)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.empty(batch, 512)).sum().backward()
        optimizer.step()
