"""Graphs an encoder once for each of two length buckets, after 41 eager steps.

trace run --bs 16 -- python graph_per_bucket.py {bs}
"""

import itertools
import sys

import torch
from torch import nn

BUCKETS, WARMUP = (768, 1024), 41


def features(length):
    return torch.empty(int(sys.argv[1]), length, 256, device="cuda")


def update(forward, length):
    forward(features(length)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


torch.manual_seed(14)
with torch.device("cuda"):
    encoder = nn.Sequential(
        nn.Linear(256, 2048), nn.GELU(), nn.Linear(2048, 2048), nn.GELU(), nn.Linear(2048, 256)
    )
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.01, momentum=0.9)
runners = dict.fromkeys(BUCKETS, encoder)
for step, length in zip(range(240), itertools.cycle(BUCKETS)):
    if step == WARMUP:
        runners = {
            size: torch.cuda.make_graphed_callables(nn.Sequential(encoder), (features(size),))
            for size in BUCKETS
        }
    update(runners[length], length)
