"""Trains a dense detector head, drawing a new image size every 17 batches.

trace run --bs 16 -- python sizes_random_multiscale.py --batch-size {bs}
"""

import argparse
import random

import torch
from torch import nn


def sizes(steps, generator):
    size = 416
    for step in range(1, steps + 1):
        if step % 17 == 0:
            size = 32 * generator.randint(10, 19)
        yield size


def main(options):
    torch.manual_seed(options.seed)
    model = nn.Sequential(
        nn.Conv2d(3, 64, 3, 2, 1),
        nn.SiLU(),
        nn.Conv2d(64, 256, 3, 2, 1),
        nn.SiLU(),
        nn.Conv2d(256, 85, 1),
    ).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.937, nesterov=True)
    for size in sizes(290, random.Random(options.seed)):
        scores = model(torch.empty(options.batch_size, 3, size, size, device="cuda"))
        nn.functional.softplus(scores).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--seed", type=int, default=4)
    main(parser.parse_args())
