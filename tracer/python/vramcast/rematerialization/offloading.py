"""A run whose saved tensors wait in host memory.

The copies are made on the current stream, so they overlap with nothing, and no memory is held for
one that is under way.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parameter import is_lazy

from vramcast.rematerialization.saved_tensors import Dropped, Staying
from vramcast.rematerialization.tensors import (
    Geometry,
    address_of,
    base_of,
    bytes_of,
    geometry_of,
    is_blank,
    is_plain,
    storage_of,
    view_of,
)
from vramcast.rematerialization.unseen_writes import UnseenWrites


class Weights:
    """A model's parameters and buffers, which stay on the device in any case."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    @functools.cached_property
    def _storages(self) -> set[StorageWeakRef]:
        tensors = itertools.chain(self._model.parameters(), self._model.buffers())
        return {storage_of(one) for one in tensors if not is_lazy(one) and is_plain(one.detach())}

    def look_again(self) -> None:
        """A lazy module has made its own."""
        vars(self).pop("_storages", None)

    def include(self, tensor: Tensor) -> bool:
        """Also views, and the parameters that FSDP gathers for one call."""
        return isinstance(tensor._base, nn.Parameter) or storage_of(tensor) in self._storages


class _HostCopy:
    """A whole storage. Once fetched, it stays until the last tensor in it has been read."""

    def __init__(self, tensor: Tensor, writes: UnseenWrites) -> None:
        self._device = tensor.device
        self._fetched: Tensor | None = None
        self._original = weakref.ref(base_of(tensor))
        self._storage, self._version = storage_of(tensor), tensor._version
        whole = bytes_of(tensor.detach())
        # The virtual device has no data to give, and host memory must not fill with zeros.
        self._is_blank = is_blank(tensor)
        pins = tensor.is_cuda and not self._is_blank
        self._host = torch.empty(len(whole), dtype=torch.uint8, device="cpu", pin_memory=pins)
        if not self._is_blank:
            writes.once_written(lambda: self._store(whole))

    def _store(self, whole: Tensor) -> None:
        self._host.copy_(whole, non_blocking=True)

    def keep_if_of(self, tensor: Tensor) -> None:
        if self._storage.cdata == address_of(tensor):
            self._fetched = bytes_of(tensor.detach())

    def view(self, dtype: torch.dtype, geometry: Geometry) -> Tensor:
        if self._fetched is None:
            self._fetched = self._fetch()
        return view_of(self._fetched, dtype, geometry)

    def _fetch(self) -> Tensor:
        if self._is_blank:  # with the time of the copy that was left out
            fetched = self._host.to(self._device, non_blocking=True)
            return fetched.copy_(self._host, non_blocking=True)
        # Without a plan, the backward pass would see a write through .data to what is still there.
        original = self._original()
        if (
            original is not None
            and original._version == self._version
            and storage_of(original) == self._storage
        ):
            return bytes_of(original.detach()).clone()
        return self._host.to(self._device, non_blocking=True)


class _Offloaded(Dropped):
    __slots__ = ("_dtype", "_geometry", "copy")

    def __init__(self, tensor: Tensor, copy: _HostCopy) -> None:
        super().__init__(tensor)
        self.copy, self._dtype, self._geometry = copy, tensor.dtype, geometry_of(tensor)

    def __call__(self) -> Tensor:
        self.catch_up()
        return self.copy.view(self._dtype, self._geometry) if self.kept is None else self.kept()


class OffloadedRun:
    """One run, in one pass through the model."""

    def __init__(self, weights: Weights, writes: UnseenWrites) -> None:
        self.writes = writes
        self._weights = weights
        self._copies: dict[tuple[StorageWeakRef, int, int], _HostCopy] = {}
        self._saved: list[weakref.ref[_Offloaded | Staying]] = []

    def enter(
        self, _module: nn.Module, _args: Any, _keywords: Any, scope: contextlib.ExitStack
    ) -> None:
        """A member's call begins, and lasts as long as `scope`."""
        self.writes.start()  # the pass may have begun under no_grad()
        scope.enter_context(saved_tensors_hooks(self._pack, lambda fetch: fetch()))

    def leave(self, _result: Any, *, is_last: bool) -> None:
        """It has ended."""
        if is_last:
            self._copies.clear()

    def before_unseen_write(self, tensor: Tensor) -> None:
        """A copy that has been made of it is no good."""
        for saved in filter(None, (one() for one in self._saved)):
            if isinstance(saved, _Offloaded):
                saved.copy.keep_if_of(tensor)

    def before_assignment(self, tensor: Tensor) -> None:
        """To its `.data`."""
        for saved in filter(None, (one() for one in self._saved)):
            saved.follow_assignment(tensor)

    def _pack(self, tensor: Tensor) -> Callable[[], Tensor]:
        with torch._C.DisableTorchFunction():
            stays = not is_plain(tensor) or self._weights.include(tensor)
            saved = Staying(tensor) if stays else _Offloaded(tensor, self._copy_of(tensor))
        self._saved.append(weakref.ref(saved))
        return saved

    def _copy_of(self, tensor: Tensor) -> _HostCopy:
        # An LSTM's gates share a storage, yet each counts the writes to it by itself.
        counter = int(base_of(tensor).storage_offset()) if tensor._version else 0
        key = storage_of(tensor), tensor._version, counter
        if key not in self._copies:
            self._copies[key] = _HostCopy(tensor, self.writes)
        return self._copies[key]
