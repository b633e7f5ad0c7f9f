"""Notices when the program takes a tensor's `.data`, or its memory, where nothing is recorded.

Through those it can write with no count of versions to show it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._device import DeviceContext

from vramcast.rematerialization import switches
from vramcast.rematerialization.functions import FUNCTIONS, Role


class AliasWatch(switches.OwnMode):
    """It lies under the program's modes, since it may begin within one's block and end outside."""

    def __init__(self, notice: Callable[[Tensor], None]) -> None:
        self._notice = notice

    def __enter__(self) -> AliasWatch:
        modes = switches.all_function_modes()
        lowest = int(bool(modes) and isinstance(modes[0], DeviceContext))  # which insists on that
        switches.set_function_modes((*modes[:lowest], self, *modes[lowest:]))
        return self

    def __exit__(self, *_: object) -> None:
        modes = switches.all_function_modes()
        switches.set_function_modes(tuple(one for one in modes if one is not self))

    def __torch_function__(
        self, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not torch.compiler.is_compiling():
            facts = FUNCTIONS[function]
            if facts.role is Role.EXPOSES or facts.name == "data":
                self._notice(args[0])
        return function(*args, **(kwargs or {}))
