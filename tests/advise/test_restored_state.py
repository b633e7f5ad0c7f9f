"""What changes between a call and its recomputation. With real arithmetic, on the CPU."""

import json
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import vramcast

OUTSIDE = {"branch": 0}


class Block(nn.Module):
    def __init__(self, noise):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))
        self.active, self.scale, self.calls = [0], 1.0, 0
        self.noise = noise
        self.torch_generator = torch.Generator().manual_seed(2)
        self.numpy_generator = np.random.default_rng(3)
        self.old_numpy_generator = np.random.RandomState(4)
        self.python_generator = random.Random(5)

    def forward(self, x):
        self.calls += 1
        branch = self.branches[self.active[0] + OUTSIDE["branch"]]
        x = (branch(x) * (self.scale + self.calls + self.noise(self))).sin()
        return nn.functional.scaled_dot_product_attention(x, x, x)


def rows():
    return torch.randn(2, 2, 4, 8)


def once(model):
    return model(rows()).sum()


def with_another_adapter(model):
    first = once(model)
    model[0].active[0], model[1].scale = 1, 2.0
    return first + once(model)


def frozen_and_thawed(model):
    first = model.requires_grad_(False)(rows().requires_grad_()).sum()
    return first + once(model.requires_grad_(True))


def on_the_math_backend(model):
    with sdpa_kernel(SDPBackend.MATH):
        return once(model)


def with_fast_weights(model):
    weights = {name: one * 2 for name, one in model.named_parameters()}
    return torch.func.functional_call(model, weights, rows()).sum()


def outcome(folder, loss, noise=lambda _: 0, treatment=None):
    torch.manual_seed(0)
    np.random.seed(1)
    model = nn.Sequential(Block(noise), Block(noise))
    if treatment:
        runs = [{"do": treatment, "modules": ["0", "1"]}]
        plan = folder / "plan.json"
        plan.write_text(json.dumps({"model": {"class": "Sequential"}, "runs": runs}))
        vramcast.apply(model, plan)
    for _ in range(2):
        loss(model).backward()
    gradients = [one.grad for one in model.parameters() if one.grad is not None]
    return gradients, [(one.active, one.scale, one.calls, noise(one)) for one in model]


@pytest.mark.parametrize("treatment", ["recompute", "selective"])
@pytest.mark.parametrize(
    "loss", [with_another_adapter, frozen_and_thawed, on_the_math_backend, with_fast_weights]
)
def test_settings(tmp_path, loss, treatment):
    planned = outcome(tmp_path, loss, treatment=treatment)
    torch.testing.assert_close(planned, outcome(tmp_path, loss), rtol=0, atol=0)


@pytest.mark.parametrize(
    "noise",
    [
        lambda block: torch.rand(1, generator=block.torch_generator),
        lambda block: block.numpy_generator.random(),
        lambda block: block.old_numpy_generator.rand(),
        lambda block: block.python_generator.random(),
        lambda _: np.random.beta(1, 1),
    ],
)
def test_generators(tmp_path, noise):
    planned = outcome(tmp_path, once, noise, "recompute")
    torch.testing.assert_close(planned, outcome(tmp_path, once, noise), rtol=0, atol=0)


def test_a_global_that_picks_other_parameters_is_an_error(tmp_path, monkeypatch):
    def switched(model):
        first = once(model)
        monkeypatch.setitem(OUTSIDE, "branch", 1)
        return first

    with pytest.raises(RuntimeError, match="did other work than the first time"):
        outcome(tmp_path, switched, treatment="recompute")
