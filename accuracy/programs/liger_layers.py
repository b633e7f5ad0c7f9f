"""One layer of Liger's benchmarks, with its kernels or without. Its settings are JSON."""

import importlib
import json
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Passes = tuple[Callable[[], Any], Callable[[Any], None]]  # forward, and backward from its result

given = json.loads(sys.argv[1])
# In place of the installed release, and without its patches for a Transformers that is long gone.
for name in ("liger_kernel", "liger_kernel.transformers"):
    sys.modules[name] = package = types.ModuleType(name)
    package.__path__ = [f"{given['library']}/{name.replace('.', '/')}"]
FUSED, TOKENS, HIDDEN, WORDS = given["is_fused"], given["tokens"], given["hidden"], given["vocab"]
torch.set_default_device("cuda")


def liger(name: str) -> Any:
    return getattr(importlib.import_module(f"{package.__name__}.{given['kernel']}"), name)


class PlainNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(HIDDEN))

    def forward(self, inputs: Tensor) -> Any:
        exact = inputs.float()
        exact = exact * torch.rsqrt(exact.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * exact.to(inputs.dtype)


class PlainFeed(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        wide = config.intermediate_size
        self.gate, self.up = (nn.Linear(HIDDEN, wide, bias=False) for _ in range(2))
        self.down = nn.Linear(wide, HIDDEN, bias=False)

    def forward(self, inputs: Tensor) -> Any:
        return self.down(nn.functional.silu(self.gate(inputs)) * self.up(inputs))


def states(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.empty(*shape, dtype=dtype, requires_grad=True)


def cross_entropy() -> Passes:
    logits, labels = states(TOKENS, WORDS, dtype=torch.float), torch.randint(WORDS, (TOKENS,))
    loss = liger("LigerCrossEntropyLoss")() if FUSED else nn.CrossEntropyLoss()
    return lambda: loss(logits, labels), lambda result: result.backward()


def fused_linear_cross_entropy() -> Passes:
    heads = [nn.Linear(HIDDEN, WORDS, bias=False, dtype=torch.bfloat16) for _ in range(2)]
    inputs, labels = states(TOKENS, HIDDEN), torch.randint(WORDS, (TOKENS,))

    def forward() -> Any:
        if FUSED:
            return liger("LigerFusedLinearCrossEntropyLoss")()(heads[0].weight, inputs, labels)
        return nn.functional.cross_entropy(heads[1](inputs), labels)

    return forward, lambda result: result.backward()


def rms_norm() -> Passes:
    norms = [PlainNorm(), liger("LigerRMSNorm")(HIDDEN)]
    inputs = states(TOKENS, HIDDEN)
    gradient = torch.empty_like(inputs)
    return lambda: norms[FUSED](inputs), lambda result: result.backward(gradient, retain_graph=True)


def swiglu() -> Passes:
    config = types.SimpleNamespace(
        hidden_act="silu", hidden_size=HIDDEN, intermediate_size=given["intermediate"]
    )
    inputs = states(TOKENS, HIDDEN)
    layer = (liger("LigerSwiGLUMLP") if FUSED else PlainFeed)(config).bfloat16()
    return (
        lambda: layer(inputs),
        lambda result: result.backward(torch.empty_like(result), retain_graph=True),
    )


forward, backward = globals()[given["kernel"]]()
marker = torch.optim.SGD([states(1)])  # ends a step, and has nothing to do
for _ in range(3):
    backward(forward()) if given["has_backward"] else forward()
    marker.step()
