"""The tensors that a call reads and that its tape did not make.

Each is held itself, so it does not matter what name it goes by later. Its values are safe in one
of two ways. A small one is *copied* when it is first read, and so is any that the call is about to
write to; the tape is played on a copy of that copy, so no write happens twice. Parameters,
arguments and large tensors are *watched*: if one has changed, that is an error.
"""

from __future__ import annotations

import functools

from torch import Tensor

from vramcast.rematerialization.caller import Caller, Traits
from vramcast.rematerialization.outside import Outside, Scratch
from vramcast.rematerialization.tensors import (
    address_of,
    is_freed,
    shape_of,
    version_of,
)
from vramcast.rematerialization.unseen_writes import UnseenWrites


class OutsideTensors:
    """Those of one call."""

    def __init__(self, caller: Caller, writes: UnseenWrites) -> None:
        self._caller = caller
        self._writes = writes
        self._arguments: dict[int, Tensor] = {}  # by address; kept, whether or not they are read
        self._by_address: dict[int, list[Outside]] = {}

    def __contains__(self, address: int) -> bool:
        return address in self._by_address

    def add_argument(self, tensor: Tensor) -> None:
        """It may be an activation, so it is never copied."""
        self._arguments[address_of(tensor)] = tensor.detach()

    def add(self, tensor: Tensor, *, is_exposed: bool) -> Outside:
        """One that is exposed may have changed since it was last read, with nothing to show it."""
        one = Outside(tensor)
        if is_exposed or one.address not in self._by_address:
            self._by_address[one.address] = []
        aliases = self._by_address[one.address]
        aliases.append(one)
        if aliases[0].is_copied:
            one.copy(aliases[0])
        elif not one.is_dense:
            pass  # only its version can be checked
        elif one.is_parameter or not (tensor.is_leaf or is_exposed):
            self._writes.watch(one, tensor)
        elif tensor.is_leaf and one.address not in self._arguments and one.is_small():
            one.copy()
        else:
            one.take_fingerprint()
        return one

    def before_write(self, address: int) -> None:
        """To a tensor that has been added, or to any view of it."""
        aliases = self._by_address.get(address, [])
        for one in aliases:
            if address in self._arguments:
                one.is_spoiled = True
            elif not one.is_copied:
                one.copy(aliases[0] if aliases[0].is_copied else None)

    def again(self, one: Outside, scratch: Scratch) -> Tensor:
        """For a step that is being played. One that no such step reads is free to change."""
        if not one.is_copied:
            traits = Traits(one.address, shape_of(one.tensor), one.address in self._arguments)
            if one.is_spoiled or version_of(one.tensor) != one.version:
                raise self._caller.changed(traits)
            if one.is_parameter and one.is_dense and is_freed(one.tensor):
                name = self._caller.name_of(traits)
                raise self._caller.error(f"needs {name}, which FSDP has freed")
            if one.fingerprint is not None:
                fingerprint, row = one.fingerprint
                fingerprint.require_same(row, functools.partial(self._caller.changed, traits))
        return one.again(scratch)
