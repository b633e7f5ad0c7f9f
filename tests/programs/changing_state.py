"""Blocks whose state changes between their call and the backward pass. Usage: CASE BATCH"""

import sys

import numpy as np
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case, self.up, self.down = case, nn.Linear(256, 1024), nn.Linear(1024, 256)
        self.register_buffer("bank", torch.randn(128, 1024))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, x):
        h = self.up(x).tanh()
        if self.case == "bank":
            h = h + (h @ self.bank.clone().T / 8).softmax(-1) @ self.bank.clone()
        if self.case == "eval_buffer":
            h = h / self.scale.lerp_(h.detach().abs().max() * 2, 0.5).clone()
        factor = np.random.beta(2, 2) if self.case == "numpy_random" else self.factor
        return x + self.down((h * factor).tanh())


def gradients(case, device, batch, steps, change=lambda model: None):
    torch.manual_seed(0)
    np.random.seed(0)
    model = nn.Sequential(*(Block(case) for _ in range(8))).to(device).train(case != "eval_buffer")
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    masks = (torch.rand(2, 1024) > 0.5).float().to(device)
    change(model)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = 0
        for factor in {"mask": masks, "numpy_number": np.linspace(0.5, 1, 2)}.get(case, [1.0]):
            for block in model:
                block.factor = factor
            loss = loss + model(torch.randn(batch, 256, device=device)).square().mean()
        for block in model if case == "bank" else ():
            block.bank[:16] = torch.randn(16, 1024, device=device)
        loss.backward()
        optimizer.step()
    return torch.cat([one.grad.flatten() for one in model.parameters()])


if __name__ == "__main__":
    gradients(sys.argv[1], "cuda", int(sys.argv[2]), 4)
