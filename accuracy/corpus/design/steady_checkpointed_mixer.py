"""Trains gated residual blocks with activation checkpointing, from an endless generator.

trace run --bs 16 -- python steady_checkpointed_mixer.py {bs}
"""

import sys
from itertools import islice

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from tqdm import tqdm


def spectrograms(batch):
    while True:
        yield torch.empty(batch, 1500, 1024, device="cuda")


def train(batch, steps=140):
    torch.manual_seed(7)
    with torch.device("cuda"):
        blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(1024, 8192), nn.GLU(), nn.Linear(4096, 1024)) for _ in range(2)
        )
    optimizer = torch.optim.RMSprop(blocks.parameters(), lr=1e-4)
    bar = tqdm(islice(spectrograms(batch), steps), total=steps)
    for clean in bar:
        x = clean
        for block in blocks:
            x = x + checkpoint(block, x, use_reentrant=False)
        loss = nn.functional.mse_loss(x, clean)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        bar.set_postfix(loss=loss.item(), refresh=False)


train(int(sys.argv[1]))
