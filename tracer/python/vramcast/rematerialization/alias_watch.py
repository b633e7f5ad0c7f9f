"""Notices writes that no count of versions will show, in those parts of a run that have no tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._device import DeviceContext

from vramcast.rematerialization import own_modes
from vramcast.rematerialization.functions import FUNCTIONS, Role
from vramcast.rematerialization.tensors import address_of

Notice = Callable[[Tensor], None]


class AliasWatch(own_modes.OwnMode):
    """It lies under the program's modes, since it may begin within one's block and end outside."""

    def __init__(self, on_write: Notice, on_assignment: Notice, aliased: set[int]) -> None:
        """`aliased` gathers the addresses of the tensors whose `.data` has been taken."""
        self._on_write, self._on_assignment, self._aliased = on_write, on_assignment, aliased

    def __enter__(self) -> AliasWatch:
        modes = own_modes.all_modes()
        lowest = int(bool(modes) and isinstance(modes[0], DeviceContext))  # which insists on that
        own_modes.set_modes((*modes[:lowest], self, *modes[lowest:]))
        return self

    def __exit__(self, *_: object) -> None:
        own_modes.set_modes(tuple(one for one in own_modes.all_modes() if one is not self))

    def __torch_function__(
        self, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        keywords = kwargs or {}
        if not torch.compiler.is_compiling():
            self._look_at(function, args, keywords)
        return function(*args, **keywords)

    def _look_at(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        facts = FUNCTIONS[function]
        if facts.role is Role.EXPOSES:
            self._on_write(args[0])
        elif facts.name == "data" and facts.writes:
            self._on_assignment(args[0])
        elif facts.name == "data":
            self._aliased.add(address_of(args[0]))
        elif self._aliased:
            for one in facts.written(args, keywords):
                if address_of(one) in self._aliased:
                    self._on_write(one)
