"""The tensors that a call reads and that its tape did not make.

Each is held itself, so it does not matter what name it goes by later. Its values are safe in one
of two ways. A small one is *copied* when it is first read, and so is any that the call is about to
write to; the tape is played on a copy of that copy, so no write happens twice. Parameters,
arguments and large tensors are *watched*: if one has changed, that is an error.
"""

from __future__ import annotations

import functools

from torch import Tensor, nn

from vramcast.rematerialization.caller import Caller, Traits
from vramcast.rematerialization.fingerprints import Fingerprint
from vramcast.rematerialization.tensors import (
    address_of,
    base_of,
    bytes_of,
    geometry_of,
    is_dense,
    is_freed,
    is_parameter,
    shape_of,
    version_of,
    view_of,
)
from vramcast.rematerialization.unseen_writes import UnseenWrites

LARGEST_COPY = 4 << 20  # bytes; outside_copies.h has the same

# The copies of copies that one playing of a call has made, by the id() of the first.
Scratch = dict[int, Tensor]


def _fills_storage(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


class Outside:
    """One of them, as the call found it."""

    def __init__(self, tensor: Tensor) -> None:
        self.is_parameter = is_parameter(tensor) or is_parameter(base_of(tensor))
        self.tensor = tensor.detach()  # whatever is assigned to the original's .data
        self.is_dense = is_dense(tensor)
        self.version = version_of(tensor)
        self.address = address_of(tensor)
        self.is_spoiled = False
        self.fingerprint: tuple[Fingerprint, int] | None = None  # and its row in that
        self._copy: Tensor | None = None
        self._parameter = tensor if type(tensor) is nn.Parameter and self.is_dense else None

    @property
    def is_copied(self) -> bool:
        return self._copy is not None

    def is_small(self) -> bool:
        """Whether its storage is."""
        return self.tensor.untyped_storage().nbytes() <= LARGEST_COPY

    def take_fingerprint(self) -> None:
        """Unless it has no need of one."""
        if not self.is_copied and not is_freed(self.tensor):
            self.fingerprint = Fingerprint([self.tensor]), 0

    def copy(self, alias: Outside | None = None) -> None:
        """Its whole storage, unless that has been copied for an alias."""
        if self.is_dense:
            self._geometry = geometry_of(self.tensor)
        if alias is not None and alias.is_dense and self.is_dense:
            self._copy = alias._copy
        elif self.is_dense and not _fills_storage(self.tensor):
            self._copy = bytes_of(self.tensor).clone()
        else:
            self._copy = self.tensor.clone()

    def again(self, scratch: Scratch) -> Tensor:
        """A parameter is itself if it can be, since autocast may have a cast of it."""
        if self._copy is None:
            own = self._parameter
            return own if own is not None and own.is_set_to(self.tensor) else self.tensor.detach()
        is_first = id(self._copy) not in scratch
        if is_first:
            scratch[id(self._copy)] = self._copy.clone()
        whole = scratch[id(self._copy)]
        if not self.is_dense:
            return whole
        if whole.dtype is not self.tensor.dtype:
            return view_of(whole, self.tensor.dtype, self._geometry)
        if is_first and geometry_of(whole) == self._geometry:
            return whole
        return whole.as_strided(*self._geometry).detach()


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
