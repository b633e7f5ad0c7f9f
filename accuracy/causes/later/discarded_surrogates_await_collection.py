"""Discarded Gaussian process models sit in reference cycles with their kernel matrices.

Report: https://github.com/meta-pytorch/botorch/issues/1585
The maintainer's remedy runs the garbage collector for each model built.
"""

import gc
import sys

import torch

FIXED = "fixed" in sys.argv


class Surrogate:
    def __init__(self, points: torch.Tensor, values: torch.Tensor) -> None:
        self.points = points
        self.values = values
        self.covariance = self.kernel(points)  # cause
        self.covariance.diagonal().add_(0.1)
        self.predictor = Predictor(self)  # cause

    def kernel(self, queries: torch.Tensor) -> torch.Tensor:
        return torch.cdist(queries, self.points).square_().mul_(-0.5).exp_()  # cause


class Predictor:
    def __init__(self, model: Surrogate) -> None:
        self.model = model

    def mean(self, queries: torch.Tensor) -> torch.Tensor:
        model = self.model
        weights = torch.zeros_like(model.values)
        for _ in range(5):
            weights += (model.values - model.covariance @ weights) / len(weights)
        return model.kernel(queries) @ weights


def trial() -> float:
    points = torch.rand(6000, 8, device="cuda")
    model = Surrogate(points, points.sin().sum(1))
    return model.predictor.mean(torch.rand(256, 8, device="cuda")).max().item()


for _ in range(12):
    print("best predicted value:", trial())
    if FIXED:
        gc.collect()
