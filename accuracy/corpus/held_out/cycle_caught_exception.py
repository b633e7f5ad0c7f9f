"""Trains a model whose optional logger fails each step; the saved error holds that step's frame.

trace run --bs 16 -- python cycle_caught_exception.py {bs}
"""

import sys

import torch
from torch import nn


def log_histogram(writer, values):
    if writer is None:
        raise RuntimeError("no writer is configured")
    writer.add_histogram("outputs", values)


def train_step(batch):
    outputs = model(torch.empty(batch, 2048, 96, device="cuda"))
    outputs.abs().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    outputs, problem = outputs.detach(), None
    try:
        log_histogram(None, outputs)
    except RuntimeError as error:
        problem = error
    return problem is None


torch.manual_seed(45)
model = nn.Sequential(nn.Linear(96, 1024), nn.SiLU(), nn.Linear(1024, 96)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
logged = sum(train_step(int(sys.argv[1])) for _ in range(450))
print(logged, "histograms were logged")
