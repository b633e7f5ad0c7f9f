"""Trains a classifier, and validates it on ten crops of each image after every fourth epoch.

trace run --bs 16 -- python validation_ten_crop.py {bs}
"""

import sys

import torch
from torch import nn


def batches(count, size, crops=1):
    for labels in torch.randint(37, (count, size)):
        yield torch.empty(size * crops, 3, 224, 224, device="cuda"), labels.cuda()


def validate(net, size):
    net.eval()
    with torch.no_grad():
        losses = [
            nn.functional.cross_entropy(net(x).view(size, 10, -1).mean(1), y)
            for x, y in batches(5, size, crops=10)
        ]
    net.train()
    return torch.stack(losses).mean().item()


torch.manual_seed(34)
size = int(sys.argv[1])
net = nn.Sequential(
    nn.Conv2d(3, 128, 5, 2, 2),
    nn.GELU(),
    nn.Conv2d(128, 256, 3, 2, 1),
    nn.GELU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(256, 37),
).cuda()
sgd = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
for epoch in range(9):
    for x, y in batches(29, size):
        sgd.zero_grad()
        nn.functional.cross_entropy(net(x), y).backward()
        sgd.step()
    if epoch % 4 == 3:
        print("validation loss", validate(net, size))
