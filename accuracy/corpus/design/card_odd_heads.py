"""Trains a half-precision Transformer layer whose attention heads are 44 wide.

trace run --bs 80 -- python card_odd_heads.py {bs}
"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
batch = int(sys.argv[1])
with torch.device("cuda"):
    model = nn.TransformerEncoderLayer(176, 4, 4096, dropout=0.1, batch_first=True)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
scaler = torch.amp.GradScaler()

for step in range(110):
    series = torch.empty(batch, 1400, 176, device="cuda")
    with torch.autocast("cuda", torch.float16):
        loss = nn.functional.mse_loss(model(series), series)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if step % 20 == 0:
        print(step, loss.item())
