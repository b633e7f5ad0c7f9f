"""Trains a latent flow model, and now and then samples a batch and decodes it to pixels.

trace run --bs 16 -- python periodic_sampling.py --train-batch {bs}
"""

import argparse

import torch
from torch import nn


@torch.no_grad()
def preview(flow, decoder, count):
    x = torch.empty(count, 4, 64, 64, device="cuda")
    for _ in range(12):
        x = x - flow(x) / 12
    return decoder(x).clamp(-1, 1)[0, :, ::8, ::8].cpu()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--train-batch", type=int, default=32)
    parser.add_argument("--sample-every", type=int, default=119)
    args = parser.parse_args()
    torch.manual_seed(12)
    with torch.device("cuda"):
        flow = nn.Sequential(
            nn.Conv2d(4, 512, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(512, 512, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(512, 4, 1),
        )
        decoder = nn.Sequential(
            nn.ConvTranspose2d(4, 256, 2, 2),
            nn.SiLU(),
            nn.ConvTranspose2d(256, 64, 4, 4),
            nn.SiLU(),
            nn.Conv2d(64, 3, 1),
        ).eval()
    optimizer = torch.optim.AdamW(flow.parameters(), lr=1e-4)
    for step in range(270):
        noisy, velocity = torch.empty(2, args.train_batch, 4, 64, 64, device="cuda")
        nn.functional.mse_loss(flow(noisy), velocity).backward()
        optimizer.step()
        optimizer.zero_grad()
        if (step + 1) % args.sample_every == 0:
            print("thumbnail", preview(flow, decoder, args.train_batch).shape)


if __name__ == "__main__":
    main()
