"""Trains a restoration model on crops whose size is picked from the card's total memory.

trace run --bs 16 -- python card_crop_by_memory.py {bs}
"""

import sys

import torch
from torch import nn

gigabytes = torch.cuda.get_device_properties(0).total_memory / 2**30
if gigabytes > 60:
    crop = 384
elif gigabytes > 20:
    crop = 288
else:
    crop = 224
print(f"{torch.cuda.get_device_name()}: crops of {crop} px")

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 96, 3, padding=1),
    nn.GELU(),
    nn.Conv2d(96, 96, 3, padding=1),
    nn.GELU(),
    nn.Conv2d(96, 3, 1),
).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-4)
for _ in range(240):
    blurred, sharp = torch.empty(2, int(sys.argv[1]), 3, crop, crop, device="cuda")
    loss = nn.functional.smooth_l1_loss(model(blurred), sharp)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
