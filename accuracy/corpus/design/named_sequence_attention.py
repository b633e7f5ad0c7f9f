"""Trains one layer of hand-written causal attention at a given sequence length.

trace run --bs 8 --scale seq=512 -- python named_sequence_attention.py {bs} {seq}
"""

import sys

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, width=1024, heads=16):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT * q.shape[-1] ** -0.5 + mask).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


batch, length = map(int, sys.argv[1:3])
torch.manual_seed(0)
with torch.device("cuda"):
    model = Attention()
    mask = torch.full((length, length), float("-inf")).triu(1)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(190):
    x = torch.empty(batch, length, 1024, device="cuda")
    nn.functional.mse_loss(model(x, mask), x).backward()
    optimizer.step()
    optimizer.zero_grad()
