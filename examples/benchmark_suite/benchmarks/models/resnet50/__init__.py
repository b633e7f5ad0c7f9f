"""ResNet-50, from torchvision."""

import torchvision
from torch import nn

from benchmarks.model import BenchmarkModel


class Model(BenchmarkModel):
    DEFAULT_TRAIN_BSIZE = 64

    def build(self) -> nn.Module:
        return torchvision.models.resnet50()
