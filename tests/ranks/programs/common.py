"""What the programs here share. Each is one rank of a job, and prints what it saw."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
WORDS = sys.argv[1:]

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")


def block(width):
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


def train(parameters, one_pass, steps=3):
    optimizer = torch.optim.AdamW(parameters, foreach=False)
    for _ in range(steps):
        one_pass()
        optimizer.step()
        optimizer.zero_grad()
