"""Attention whose kernel depends on the card. Argument: the kind."""

import sys

import torch
from torch import nn

width, heads, batch, tokens, layers, half = {
    "half": (144, 4, 32, 1500, 8, True),
    "float": (300, 6, 16, 1500, 6, False),
    "short": (512, 8, 32768, 8, 1, True),
}[sys.argv[1]]
layer = nn.TransformerEncoderLayer(
    width, heads, 2 * width, batch_first=True, dropout=0.1 * (tokens > 8)
)
model = nn.TransformerEncoder(layer, layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    with torch.autocast("cuda", torch.float16, enabled=half):
        loss = model(torch.randn(batch, tokens, width, device="cuda")).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
