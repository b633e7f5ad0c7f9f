"""Trains a patch encoder, joins a gallery's features into a bank, and trains on against it.

trace run --bs 32 -- python pile_feature_bank.py {bs}
"""

import sys

import torch
from torch import nn

GALLERY = 5300


def patches(count):
    return torch.empty(count, 784, 192, device="cuda")


def train(steps, bank=None):
    for step in range(steps):
        features = encoder(patches(batch))
        loss = features.var(1).mean()
        if bank is not None:
            loss = loss + (features - bank[step % len(bank)]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@torch.no_grad()
def build_bank():
    bank = torch.empty(0, 784, 192, device="cuda")
    for start in range(0, GALLERY, batch):
        bank = torch.cat([bank, encoder(patches(min(batch, GALLERY - start)))])
    return bank


torch.manual_seed(44)
batch = int(sys.argv[1])
with torch.device("cuda"):
    encoder = nn.Sequential(nn.Linear(192, 6144), nn.GELU(), nn.Linear(6144, 192))
optimizer = torch.optim.AdamW(encoder.parameters())
train(143)
train(70, build_bank())
