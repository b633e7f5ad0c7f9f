"""Trains a forecaster whose rollout gets one step longer in some epochs.

trace run --bs 16 -- python sizes_rollout_horizon.py {bs}
"""

import bisect
import sys

import torch
from torch import nn

LONGER_FROM = [5, 9, 12]


def rollout_loss(model, state, horizon):
    for _ in range(horizon):
        state = state + model(state)
    return state.square().mean()


torch.manual_seed(36)
batch = int(sys.argv[1])
with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(80, 512), nn.SiLU(), nn.Linear(512, 80))
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(14):
    horizon = 1 + bisect.bisect(LONGER_FROM, epoch)
    for _ in range(17):
        loss = rollout_loss(model, torch.empty(batch * 8192, 80, device="cuda"), horizon)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"epoch {epoch}, horizon {horizon}: {loss.item():.4f}")
