"""Counts that a program keeps in a tensor, or leaves to its optimizer.

They are moved like any counter, but nothing notes what is asked of them. A threshold shows in the
last turns. What is periodic shows where the count is at its roundest, since periods are round too.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer

_PERIODS = [factor * 10**power for power in range(1, 7) for factor in (2.5, 3, 4, 5, 10, 20)]


def _states(optimizer: Optimizer) -> list[dict[str, Any]]:
    states = vars(optimizer).get("state", {}).values()
    return [one for one in states if isinstance(one, dict) and "step" in one]


def count_in(value: Any, path: Sequence[Hashable]) -> int | None:
    """Nothing if it holds none."""
    if issubclass(type(value), Optimizer):
        step = next((one["step"] for one in _states(value)), None)
        return None if step is None or getattr(step, "is_cuda", False) else int(step)
    if type(value) is not torch.Tensor or value.dtype != torch.int64 or value.is_nested:
        return None
    is_known = value.is_cpu or ("_buffers" in path and not value.is_meta)
    return int(value) if is_known and value.layout == torch.strided and value.numel() == 1 else None


def add(value: Any, count: int) -> None:
    """To one that holds a count."""
    if isinstance(value, torch.Tensor):
        value.data.add_(count)
        return
    for state in _states(value):
        state["step"] += count


def may_be_asked(value: Any, path: Sequence[Hashable], frame: FrameType) -> bool:
    """PyTorch's own optimizers and batch norm do nothing periodic with theirs."""
    if isinstance(value, torch.Tensor):
        return path[-1] != "num_batches_tracked"
    is_own = type(value).__module__.startswith("torch.optim")
    return not is_own or ("state" in frame.f_code.co_names and "step" in frame.f_code.co_consts)


def rounds_to_roundest(count: float, slope: float, left: int) -> list[int]:
    """To a multiple of each period. A count may be asked before it is raised, or after."""
    multiples: list[float] = []
    for period in reversed(_PERIODS):
        first = (count // period + 1) * period
        if first <= count + slope * left and all(one % period for one in multiples):
            multiples.append(first)
    rounds = (math.ceil((one - count) / slope) for one in multiples)
    return [one - early for one in rounds for early in (0, 1)]
