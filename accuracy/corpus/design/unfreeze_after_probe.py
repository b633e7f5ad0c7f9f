"""Trains a linear probe on a frozen encoder, then fine-tunes both.

trace run --bs 16 -- python unfreeze_after_probe.py {bs}
"""

import sys

import torch
from torch import nn

PROBE_STEPS, TOTAL_STEPS = 213, 290

torch.manual_seed(2)
batch = int(sys.argv[1])
with torch.device("cuda"):
    encoder = nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(2048, 2048), nn.GELU())))
    probe = nn.Linear(2048, 50)
encoder.requires_grad_(False)
optimizer = torch.optim.AdamW(probe.parameters(), lr=1e-3)

for step in range(TOTAL_STEPS):
    if step == PROBE_STEPS:
        encoder.requires_grad_(True)
        optimizer.add_param_group({"params": encoder.parameters(), "lr": 1e-5})
    frames = torch.empty(batch, 1500, 2048, device="cuda")
    labels = torch.randint(50, (batch,), device="cuda")
    loss = nn.functional.cross_entropy(probe(encoder(frames).mean(1)), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
