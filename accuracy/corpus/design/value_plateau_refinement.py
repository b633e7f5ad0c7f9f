"""Trains a flow estimator, and adds a refinement pass whenever its loss has stalled for long.

trace run --bs 16 -- python value_plateau_refinement.py {bs}
"""

import sys

import torch
from torch import nn

PATIENCE, MOST_PASSES = 67, 3

torch.manual_seed(0)
batch = int(sys.argv[1])
refine = nn.Sequential(nn.Conv2d(8, 192, 3, padding=1), nn.GELU(), nn.Conv2d(192, 8, 1)).cuda()
optimizer = torch.optim.AdamW(refine.parameters())
best, stalled, passes = float("inf"), 0, 1

for step in range(250):
    estimate, truth = torch.empty(2, batch, 8, 160, 160, device="cuda")
    for _ in range(passes):
        estimate = estimate + refine(estimate)
    loss = nn.functional.mse_loss(estimate, truth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if loss.item() < 0.8 * best:
        best, stalled = loss.item(), 0
    else:
        stalled += 1
    if stalled == PATIENCE and passes < MOST_PASSES:
        passes, stalled = passes + 1, 0
        print(f"step {step}: now {passes} passes")
