"""Trains a one-level U-Net on square images of a given size.

trace run --bs 8 --scale size=256 -- python named_image_size.py --batch {bs} --img {size}
"""

import argparse

import torch
import torch.nn.functional as F
from torch import nn


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 3, padding=1)
        self.down = nn.Conv2d(64, 128, 3, 2, 1)
        self.up = nn.ConvTranspose2d(128, 64, 3, 2, 1)
        self.head = nn.Conv2d(128, 1, 1)

    def forward(self, x):
        skip = F.relu(self.stem(x))
        x = F.relu(self.up(F.relu(self.down(skip)), output_size=skip.shape[2:]))
        return self.head(torch.cat([x, skip], 1))


parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--img", type=int, default=256)
opt = parser.parse_args()
torch.manual_seed(0)
model = UNet().cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(200):
    images = torch.empty(opt.batch, 3, opt.img, opt.img, device="cuda")
    masks = torch.empty(opt.batch, 1, opt.img, opt.img, device="cuda")
    optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(model(images), masks).backward()
    optimizer.step()
