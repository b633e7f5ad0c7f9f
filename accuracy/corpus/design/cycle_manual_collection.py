"""Trains with the collector run by hand every 57 steps, while a closure holds each step's features.

trace run --bs 16 -- python cycle_manual_collection.py {bs}
"""

import gc
import sys

import torch
from torch import nn


def train_step(model, optimizer, images):
    features = model(images)
    features.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    outputs = {"features": features.detach()}
    outputs["norm"] = lambda: outputs["features"].norm().item()
    return outputs


def main(batch):
    torch.manual_seed(4)
    model = nn.Sequential(nn.Conv2d(3, 192, 4, 2, 1), nn.GELU(), nn.Conv2d(192, 64, 4, 2, 1)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    gc.disable()
    for step in range(1, 311):
        outputs = train_step(model, optimizer, torch.empty(batch, 3, 256, 256, device="cuda"))
        if step % 57 == 0:
            print(step, outputs["norm"]())
            del outputs
            gc.collect(1)


main(int(sys.argv[1]))
