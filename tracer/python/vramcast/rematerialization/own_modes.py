"""vramcast's function modes, among those of the program."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import _C
from torch.overrides import TorchFunctionMode, has_torch_function


class OwnMode(TorchFunctionMode):
    """One that only looks on."""


def all_modes() -> tuple[Any, ...]:
    """Outermost first."""
    return tuple(map(_C._get_function_stack_at, range(_C._len_torch_function_stack())))


def programs_modes() -> tuple[Any, ...]:
    """Such as that of `torch.device()`."""
    if not _C._len_torch_function_stack():
        return ()
    return tuple(one for one in all_modes() if not isinstance(one, OwnMode))


def set_modes(modes: tuple[Any, ...]) -> None:
    """In the place of all that there are."""
    while _C._len_torch_function_stack():
        _C._pop_torch_function_stack()
    for mode in modes:
        _C._push_on_torch_function_stack(mode)


def _has_other_function(values: Any) -> bool:
    if torch.compiler.is_compiling():
        return has_torch_function(values)
    modes = all_modes()
    set_modes(programs_modes())
    try:
        return has_torch_function(values)
    finally:
        set_modes(modes)


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """PyTorch's frozen transformer layers leave their fused kernels if they find any mode."""
    torch.overrides.has_torch_function = _has_other_function  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.overrides.has_torch_function = has_torch_function
