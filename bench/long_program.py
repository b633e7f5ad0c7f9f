"""A program with as many operators as is asked for: long_program.py layers|loop COUNT.

It has faults, and a size that the data decides, so that every part of `explain` has work to do.
"""

import sys

import torch
from torch import nn

BATCH, WIDTH = 64, 256


class Layer(nn.Linear):
    """With a composed activation function."""

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Saves two tensors where one would do."""
        rows = super().forward(rows)
        return rows * rows.sigmoid()


def main() -> None:
    """Trains until it is stopped."""
    count = int(sys.argv[2])
    layers, calls = (count, 1) if sys.argv[1] == "layers" else (1, count)
    model = nn.Sequential(*[Layer(WIDTH, WIDTH, device="cuda") for _ in range(layers)] * calls)
    optimizer = torch.optim.Adam(model.parameters())
    kept = []
    while True:
        boxes = torch.zeros(7, 4).cuda()
        scores = model(torch.empty(BATCH, WIDTH, device="cuda"))
        loss = scores.sum() + (boxes[:, None] - boxes).sum()
        loss.backward()
        kept.append(scores.detach())
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
