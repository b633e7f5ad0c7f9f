"""Fits a signed distance function to point clouds with a wide MLP.

trace run --bs 16 -- python steady_point_mlp.py {bs}
"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
batch_size = int(sys.argv[1])
with torch.device("cuda"):
    model = nn.Sequential(
        nn.Linear(63, 1024), nn.Softplus(), nn.Linear(1024, 1024), nn.Softplus(), nn.Linear(1024, 1)
    )
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

for step in range(400):
    points = torch.empty(batch_size, 4096, 63, device="cuda")
    distances = torch.empty(batch_size, 4096, 1, device="cuda")
    loss = nn.functional.l1_loss(model(points), distances)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
