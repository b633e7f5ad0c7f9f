"""Trains a projector on a frozen vision tower, then everything with a new optimizer.

trace run --bs 16 -- python unfreeze_two_phases.py --batch {bs}
"""

import argparse

import torch
from torch import nn


def fit(model, trained, steps, lr, batch):
    model.requires_grad_(False)
    trained.requires_grad_(True)
    optimizer = torch.optim.AdamW(trained.parameters(), lr=lr)
    for _ in range(steps):
        patches = torch.empty(batch, 729, 1152, device="cuda")
        captions = torch.empty(batch, 729, 1024, device="cuda")
        nn.functional.mse_loss(model(patches), captions).backward()
        optimizer.step()
        optimizer.zero_grad()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=16)
    batch = parser.parse_args().batch
    torch.manual_seed(37)
    with torch.device("cuda"):
        tower = nn.Sequential(
            *(
                nn.Sequential(nn.Linear(1152, 4304), nn.GELU(), nn.Linear(4304, 1152))
                for _ in range(3)
            )
        )
        projector = nn.Linear(1152, 1024)
    model = nn.Sequential(tower, projector)
    fit(model, projector, 157, 1e-3, batch)
    fit(model, model, 62, 2e-5, batch)


if __name__ == "__main__":
    main()
