"""Trains a convolutional autoencoder with a latent penalty, in channels-last mixed precision.

trace run --bs 16 -- python steady_vae.py {bs}
"""

import sys

import torch
from torch import nn
from tqdm import trange


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(
            nn.Conv2d(3, 160, 4, 2, 1), nn.SiLU(), nn.Conv2d(160, 16, 4, 2, 1)
        )
        self.decode = nn.Sequential(
            nn.ConvTranspose2d(16, 160, 4, 2, 1), nn.SiLU(), nn.ConvTranspose2d(160, 3, 4, 2, 1)
        )

    def forward(self, images):
        latent = self.encode(images)
        return nn.functional.mse_loss(self.decode(latent), images) + 1e-4 * latent.square().mean()


torch.manual_seed(31)
model = Autoencoder().to("cuda", memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scaler = torch.amp.GradScaler()
for _ in trange(160):
    images = torch.empty(
        int(sys.argv[1]), 3, 448, 448, device="cuda", memory_format=torch.channels_last
    )
    with torch.autocast("cuda"):
        loss = model(images)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
