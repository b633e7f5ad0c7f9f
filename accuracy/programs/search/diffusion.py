"""Trains a denoising U-Net on images: diffusion.py BATCH PIXELS."""

import sys
from typing import Any

import diffusers
import torch

batch, pixels = map(int, sys.argv[1:])
kind: Any = diffusers.UNet2DModel
with torch.device("cuda"):
    model = kind(
        block_out_channels=(128, 256, 512),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
        attention_head_dim=64,
    )
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(4):
    images = torch.randn(batch, 3, pixels, pixels, device="cuda")
    noise, times = torch.randn_like(images), torch.rand(batch, device="cuda")
    with torch.autocast("cuda", torch.float16):
        predicted = model(images.lerp(noise, times.view(-1, 1, 1, 1)), times).sample
    torch.nn.functional.mse_loss(predicted.float(), noise).backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    optimizer.zero_grad()
