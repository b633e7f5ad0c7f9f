"""Fine-tunes a conv net, thawing one more stage from the top every second epoch.

trace run --bs 48 -- python unfreeze_gradual.py {bs}
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader


def run_epoch(model, loader, optimizer):
    for labels in loader:
        images = torch.empty(len(labels), 3, 224, 224, device="cuda")
        loss = nn.functional.cross_entropy(model(images).mean((2, 3)), labels.cuda())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def main():
    torch.manual_seed(8)
    stages = [
        nn.Sequential(nn.Conv2d(inputs, 96, 3, padding=1), nn.SiLU()) for inputs in (3, 96, 96, 96)
    ]
    model = nn.Sequential(*stages, nn.Conv2d(96, 10, 1)).cuda()
    for stage in stages:
        stage.requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    loader = DataLoader(torch.randint(10, (1450,)).tolist(), int(sys.argv[1]), shuffle=True)
    for epoch in range(1, 10):
        if epoch % 2 == 0:
            stages.pop().requires_grad_(True)
        print(epoch, run_epoch(model, loader, optimizer))


main()
