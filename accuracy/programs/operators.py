"""Runs each row of a table of single operators once, in a module of its own."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Row(nn.Module):
    """Only what runs within it is counted."""

    def forward(self, operator: Callable[..., Tensor], *operands: Any) -> Tensor:
        """Applies the operator."""
        return operator(*operands)


def empty(*sizes: int) -> Tensor:
    """On the GPU."""
    return torch.empty(sizes, device="cuda")


def elementwise(name: str, rows: int, width: int) -> tuple[Any, ...]:
    """A final `u` stands for a scalar operand."""
    x = empty(rows, width)
    if name == "ln":
        return functional.layer_norm, x, (width,), empty(width), empty(width)
    if name == "softmax":
        return torch.softmax, x, -1
    if name in ("relu", "gelu", "tanh"):
        return getattr(functional, name), x
    if name.endswith("u"):
        return getattr(torch, name[:-1]), x, 3.0
    return getattr(torch, name), x, empty(rows, width)


def call_of(table: str, shape: list[Any]) -> tuple[Any, ...]:
    """The operator, then its operands."""
    if table == "op_elementwise":
        return elementwise(shape[0], int(shape[1]), int(shape[2]))
    if table == "op_conv":
        batch, inputs, outputs, window, size, stride, padding = map(int, shape)
        x, weight = empty(batch, inputs, size, size), empty(outputs, inputs, window, window)
        return functional.conv2d, x, weight, empty(outputs), stride, padding
    batch, m, n, k = map(int, shape)
    if table == "op_bmm":
        return torch.bmm, empty(batch, m, n), empty(batch, n, k)
    return functional.linear, empty(batch, m, n), empty(k, n), empty(k)


settings = json.loads(sys.argv[1])
torch.backends.cudnn.allow_tf32 = False
shapes = json.loads(Path(settings["shapes"]).read_text())
for module, shape in zip(nn.ModuleList(Row() for _ in shapes), shapes, strict=True):
    module(*call_of(settings["table"], shape))
    torch.cuda.empty_cache()
