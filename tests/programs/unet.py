"""Trains a U-Net (Ronneberger et al., 2015), with padded convolutions and batch norm."""

import sys

import torch
from torch import nn

from vramcast.workloads.options import Options
from vramcast.workloads.training import make_trainer
from vramcast.workloads.workload import classifier

WIDTHS = (64, 128, 256, 512, 1024)
SIDE = 256


class Block(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__()
        for width in (inputs, outputs):
            self.append(nn.Conv2d(width, outputs, 3, padding=1, bias=False))
            self.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        narrow = WIDTHS[-2::-1]
        self.down = nn.ModuleList(map(Block, (3, *WIDTHS), WIDTHS))
        self.pool = nn.MaxPool2d(2)
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * one, one, 2, 2) for one in narrow)
        self.up = nn.ModuleList(Block(2 * one, one) for one in narrow)
        self.head = nn.Conv2d(WIDTHS[0], 4, 1)

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = self.pool(skips[-1])
        x = self.down[-1](x)
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)


def workload(batch):
    with torch.device("cuda"):
        return classifier(UNet(), (batch, 3, SIDE, SIDE), (batch, SIDE, SIDE))


if __name__ == "__main__":
    size = int(sys.argv[1])
    trainer = make_trainer(workload(size), Options(size))
    for _ in range(3):
        trainer.step()
