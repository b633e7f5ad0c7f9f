"""Trains in bfloat16 on Ampere and later cards, and in float32 on older ones.

trace run --bs 16 -- python card_precision_by_capability.py {bs}
"""

import contextlib
import sys

import torch
from torch import nn


def precision():
    major, _ = torch.cuda.get_device_capability()
    return torch.autocast("cuda", torch.bfloat16) if major >= 8 else contextlib.nullcontext()


def train(batch):
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = nn.Sequential(
            nn.Linear(256, 4096), nn.GELU(), nn.Linear(4096, 4096), nn.GELU(), nn.Linear(4096, 16)
        )
    optimizer = torch.optim.AdamW(model.parameters())
    context = precision()
    for _ in range(220):
        with context:
            loss = model(torch.empty(batch, 2048, 256, device="cuda")).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    train(int(sys.argv[1]))
