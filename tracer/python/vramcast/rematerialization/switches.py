"""PyTorch's switches, which choose how a function computes and what it saves."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import _C

from vramcast.rematerialization import own_modes

Switches = list[Any]
_Switch = tuple[Callable[[], Any], Callable[[Any], object]]


def _named(getter: str, setter: str, *where: str) -> list[_Switch]:
    """None, if this release of PyTorch lacks it."""
    if not hasattr(_C, getter):
        return []
    get, change = getattr(_C, getter), getattr(_C, setter)
    return [(partial(get, *where) if where else get, partial(change, *where))]


def _flags(*names: str) -> list[_Switch]:
    return [one for name in names for one in _named(f"_get_{name}", f"_set_{name}")]


def _precisions() -> list[_Switch]:
    """The older names raise an error once a program has used the newer."""
    names = ("_get_fp32_precision_getter", "_set_fp32_precision_setter")
    newer = _named(*names, "cuda", "matmul") + _named(*names, "cuda", "conv")
    return newer or _flags("float32_matmul_precision", "cudnn_allow_tf32")


def _determinism() -> tuple[bool, bool]:
    return _C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()


_ALL: list[_Switch] = [
    *_flags("sdp_priority_order"),  # first, for settled()
    (torch.is_grad_enabled, _C._set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (_determinism, lambda both: _C._set_deterministic_algorithms(both[0], warn_only=both[1])),
    (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    (own_modes.programs_modes, own_modes.set_modes),
    *_named("is_autocast_enabled", "set_autocast_enabled", "cpu"),
    *_named("is_autocast_enabled", "set_autocast_enabled", "cuda"),
    *_named("get_autocast_dtype", "set_autocast_dtype", "cpu"),
    *_named("get_autocast_dtype", "set_autocast_dtype", "cuda"),
    *_named("_get_flash_sdp_enabled", "_set_sdp_use_flash"),
    *_named("_get_mem_efficient_sdp_enabled", "_set_sdp_use_mem_efficient"),
    *_named("_get_cudnn_sdp_enabled", "_set_sdp_use_cudnn"),
    *_named("_get_math_sdp_enabled", "_set_sdp_use_math"),
    *_flags("mkldnn_enabled"),
    *_flags("cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic"),
    *_precisions(),
]
_GETTERS = [get for get, _ in _ALL]


def current() -> Switches:
    """How they stand."""
    return [get() for get in _GETTERS]


def settled(before: Switches) -> Switches:
    """What a call that has just returned really ran under.

    On some cards, the first attention of a process reorders the kernels before it chooses one.
    """
    first = _GETTERS[0]()
    return before if first == before[0] else [first, *before[1:]]


def change(now: Switches, wanted: Switches) -> None:
    """Sets those that differ."""
    for (_, set_to), old, new in zip(_ALL, now, wanted, strict=True):
        if old != new:
            set_to(new)
