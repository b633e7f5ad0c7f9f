"""Trains a half-precision attention block with grouped queries.

trace run --bs 8 -- python card_grouped_queries.py {bs}
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn


class GroupedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(768, 18 * 64, bias=False)
        self.mlp = nn.Sequential(nn.Linear(768, 8192), nn.GELU(), nn.Linear(8192, 768))

    def forward(self, x):
        q, k, v = self.project(x).unflatten(2, (18, 64)).transpose(1, 2).split([12, 3, 3], 1)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.mlp(mixed.transpose(1, 2).flatten(2))


torch.manual_seed(48)
with torch.device("cuda"):
    block = GroupedAttention().half()
optimizer = torch.optim.SGD(block.parameters(), lr=1e-3, momentum=0.9)
for _ in range(160):
    x = torch.empty(int(sys.argv[1]), 896, 768, dtype=torch.half, device="cuda")
    F.mse_loss(block(x), x).backward()
    optimizer.step()
    optimizer.zero_grad()
