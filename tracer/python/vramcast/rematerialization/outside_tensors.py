"""The tensors that a call reads and that its tape did not make.

Each is held itself, so it does not matter what name it goes by later. Its values are safe in one
of two ways. A small one is *copied* when it is first read, and so is any that the call is about to
write to; the tape is played on a copy of that copy, so no write happens twice. Parameters,
arguments and large tensors are *watched*: if one has changed, that is an error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from vramcast.rematerialization import fingerprints
from vramcast.rematerialization.caller import Caller, Traits
from vramcast.rematerialization.tensors import (
    address_of,
    bytes_of,
    geometry_of,
    is_dense,
    is_parameter,
    shape_of,
    version_of,
    view_of,
)

LARGEST_COPY = 4 << 20  # bytes; outside_copies.h has the same
_WEIGHTS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)

# The copies of copies that one playing of a call has made, by the id() of the first.
Scratch = dict[int, Tensor]


def _fills_storage(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _is_freed(one: Outside) -> bool:
    """As FSDP leaves a parameter between its uses."""
    return one.is_dense and one.tensor.untyped_storage().nbytes() == 0 and one.tensor.numel() > 0


def _complain(caller: Caller, needed: dict[int, Traits], row: int) -> None:
    if row in needed:
        raise caller.changed(needed[row])


class Outside:
    """One of them, as the call found it."""

    def __init__(self, tensor: Tensor) -> None:
        self.is_parameter = is_parameter(tensor) or is_parameter(tensor._base)
        self.tensor = tensor.detach()  # whatever is assigned to the original's .data
        self.is_dense = is_dense(tensor)
        self.version = version_of(tensor)
        self.is_spoiled = self.is_needed = False
        self._copy: Tensor | None = None
        self._parameter = tensor if type(tensor) is nn.Parameter and self.is_dense else None

    @property
    def is_copied(self) -> bool:
        return self._copy is not None

    def is_small(self) -> bool:
        """Whether its storage is."""
        return self.is_dense and self.tensor.untyped_storage().nbytes() <= LARGEST_COPY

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

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._arguments: dict[int, Tensor] = {}  # by address; kept, whether or not they are read
        self._by_address: dict[int, list[Outside]] = {}
        self._weights: dict[tuple[torch.device, torch.dtype], list[Outside]] = {}
        self._prints: list[tuple[list[Outside], Callable[[], Tensor], Tensor]] = []

    def __contains__(self, address: int) -> bool:
        return address in self._by_address

    def add_argument(self, tensor: Tensor) -> None:
        """It may be an activation, so it is never copied."""
        self._arguments[address_of(tensor)] = tensor.detach()

    def add(self, tensor: Tensor, *, is_exposed: bool) -> Outside:
        """One that is exposed may have changed since it was last read, with nothing to show it."""
        one, address = Outside(tensor), address_of(tensor)
        if is_exposed or address not in self._by_address:
            self._by_address[address] = []
        aliases = self._by_address[address]
        aliases.append(one)
        if aliases[0].is_copied:
            one.copy(aliases[0])
        elif one.is_parameter and one.is_dense and tensor.dtype in _WEIGHTS and tensor.numel():
            self._weights.setdefault((tensor.device, tensor.dtype), []).append(one)
        elif one.is_parameter or address in self._arguments or not tensor.is_leaf:
            self._watch(one)
        elif one.is_small():
            one.copy()
        else:
            self._watch(one)
        return one

    def _watch(self, one: Outside) -> None:
        if one.is_dense:
            take = functools.partial(fingerprints.of_bits, one.tensor)
            self._prints.append(([one], take, take()))

    def before_write(self, address: int) -> None:
        """To a tensor that has been added, or to any view of it."""
        aliases = self._by_address.get(address, ())
        for one in aliases:
            if address in self._arguments:
                one.is_spoiled = True
            elif not one.is_copied:
                one.copy(None if one is aliases[0] else aliases[0])

    def close(self) -> None:
        """The call has ended."""
        for alike in self._weights.values():
            if watched := [one for one in alike if not one.is_copied and not _is_freed(one)]:
                take = functools.partial(fingerprints.of_weights, [one.tensor for one in watched])
                self._prints.append((watched, take, take()))

    def again(self, one: Outside, scratch: Scratch) -> Tensor:
        """For a step that is being played. One that no such step reads is free to change."""
        if not one.is_copied:
            if one.is_spoiled or version_of(one.tensor) != one.version:
                raise self._caller.changed(self._traits_of(one))
            if one.is_parameter and _is_freed(one):
                name = self._caller.name_of(self._traits_of(one))
                raise self._caller.error(f"needs {name}, which FSDP has freed")
            one.is_needed = True
        return one.again(scratch)

    def require_same_values(self) -> None:
        """After playing, so that it also shows if a step wrote to one unannounced."""
        for watched, take, before in self._prints:
            needed = {row: self._traits_of(one) for row, one in enumerate(watched) if one.is_needed}
            if needed and not any(one.is_parameter and _is_freed(one) for one in watched):
                complain = functools.partial(_complain, self._caller, needed)
                fingerprints.require_equal(before, take(), complain)

    def _traits_of(self, one: Outside) -> Traits:
        address = address_of(one.tensor)
        return Traits(address, shape_of(one.tensor), address in self._arguments)
