"""Trains a small image classifier in mixed precision, with a one-cycle schedule.

trace run --bs 16 -- python steady_convnet_amp.py --batch-size {bs}
"""

import argparse

import torch
from torch import nn


def block(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=180)
    args = parser.parse_args()
    torch.manual_seed(1)
    model = nn.Sequential(
        block(3, 96, 1),
        block(96, 192, 2),
        block(192, 384, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(384, 100),
    ).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=args.steps)
    scaler = torch.amp.GradScaler()
    for _ in range(args.steps):
        images = torch.empty(args.batch_size, 3, 320, 320, device="cuda")
        labels = torch.randint(100, (args.batch_size,)).cuda()
        with torch.autocast("cuda", torch.float16):
            loss = nn.functional.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        schedule.step()


if __name__ == "__main__":
    main()
