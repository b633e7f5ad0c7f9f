"""Trains a head on a frozen FP8 projection, which needs compute capability 8.9 or later.

trace run --bs 16 -- python card_fp8_backbone.py {bs}
"""

import sys

import torch
from torch import nn


class Float8Projection(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.register_buffer("weight", torch.randn(outputs, inputs).to(torch.float8_e4m3fn))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, x):
        return torch._scaled_mm(
            x.to(torch.float8_e4m3fn),
            self.weight.t(),
            self.scale,
            self.scale,
            out_dtype=torch.bfloat16,
        )


torch.manual_seed(0)
tokens = int(sys.argv[1]) * 2048
with torch.device("cuda"):
    backbone = Float8Projection(1024, 4096)
    head = nn.Sequential(nn.Linear(4096, 4096), nn.GELU(), nn.Linear(4096, 64)).bfloat16()
optimizer = torch.optim.AdamW(head.parameters())
for _ in range(300):
    hidden = backbone(torch.empty(tokens, 1024, dtype=torch.bfloat16, device="cuda"))
    head(hidden).float().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
