"""Res2Net-101, from timm."""

import timm
from torch import nn

from benchmarks.model import BenchmarkModel


class Model(BenchmarkModel):
    DEFAULT_TRAIN_BSIZE = 256

    def build(self) -> nn.Module:
        return timm.create_model("res2net101_26w_4s")
