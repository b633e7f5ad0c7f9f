"""A branch on a loss, whose other side needs 32 GiB."""

import torch
from torch import nn

model = nn.Linear(256, 256).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(4):
    optimizer.zero_grad()
    loss = model(torch.randn(8, 256, device="cuda") @ torch.eye(256, device="cuda")).square().mean()
    big = torch.empty(2048, 2048, device="cuda").normal_() @ torch.eye(2048, device="cuda")
    if (loss + 0 * big.sum()).item() < 0.9:
        torch.empty(1 << 33, device="cuda")
    loss.backward()
    optimizer.step()
