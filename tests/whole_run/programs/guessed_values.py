"""A size, or a branch, that values decide. Arguments: the kind, and the batch size."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

case, n = sys.argv[1], int(sys.argv[2])
torch.manual_seed(0)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.weight = nn.Linear(128, 8), nn.Parameter(torch.randn(8, 128, 1024) * 0.02)

    def forward(self, x):
        share, expert = self.router(x).softmax(-1).max(-1)
        place = (F.one_hot(expert, 8).cumsum(0) - 1).gather(1, expert[:, None])[:, 0]
        padded = x.new_zeros(8, int(torch.bincount(expert).max()), 128).index_put(
            (expert, place), x
        )
        return x + (F.gelu(padded @ self.weight) @ self.weight.mT)[expert, place] * share[:, None]


model = (
    Experts()
    if case == "router"
    else nn.Sequential(nn.Linear(128, 1024), nn.GELU(), nn.Linear(1024, 128))
).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(4):
    x = (torch.randn(n, 128, device="cuda") + 1).requires_grad_()
    loss = F.cross_entropy(model(x * 1), torch.zeros(n, dtype=torch.long, device="cuda"))
    if case == "branch" and loss.item() > 2:
        loss = loss + model(x * 1).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step()
