"""A run whose saved tensors wait in host memory.

The copies are made on the current stream, so they overlap with nothing, and no memory is held for
one that is under way.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.multiprocessing.reductions import StorageWeakRef

from vramcast import launcher
from vramcast.rematerialization.arguments import Kept, geometry_of, is_plain, storage_of


class Weights:
    """A model's parameters and buffers, which stay on the device in any case."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    @functools.cached_property
    def _storages(self) -> set[StorageWeakRef]:
        tensors = itertools.chain(self._model.parameters(), self._model.buffers())
        return {storage_of(one) for one in tensors if is_plain(one.detach())}

    def include(self, tensor: Tensor) -> bool:
        """Also views, and the parameters that FSDP gathers for one call."""
        return isinstance(tensor._base, nn.Parameter) or storage_of(tensor) in self._storages


class _HostCopy:
    """A whole storage. Once fetched, it stays until the last tensor in it has been read."""

    def __init__(self, tensor: Tensor) -> None:
        self._device = tensor.device
        self._fetched: Tensor | None = None
        whole = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        # The virtual device has no data to give, and host memory must not fill with zeros.
        self._is_blank = (
            tensor.is_cuda and launcher.is_virtual() and not launcher.computes_everything()
        )
        pins = tensor.is_cuda and not self._is_blank
        self._host = torch.empty(len(whole), dtype=torch.uint8, device="cpu", pin_memory=pins)
        if not self._is_blank:
            self._host.copy_(whole, non_blocking=True)

    def view(self, dtype: torch.dtype, geometry: Any) -> Tensor:
        if self._fetched is None:
            self._fetched = self._host.to(self._device, non_blocking=True)
            if self._is_blank:  # the time of the copy that was left out
                self._fetched.copy_(self._host, non_blocking=True)
        sizes, strides, offset = geometry
        empty = self._fetched.new_empty(0, dtype=dtype)
        return empty.set_(self._fetched.untyped_storage(), offset, sizes, strides)


class OffloadedRun:
    """One run, in one pass through the model."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._copies: dict[tuple[StorageWeakRef, int], _HostCopy] = {}

    def enter(
        self, _module: nn.Module, _args: Any, _keywords: Any, scope: contextlib.ExitStack
    ) -> None:
        """A member's call begins, and lasts as long as `scope`."""
        scope.enter_context(saved_tensors_hooks(self._pack, lambda fetch: fetch()))

    def leave(self, _result: Any, *, is_last: bool) -> None:
        """It has ended."""
        if is_last:
            self._copies.clear()

    def _pack(self, tensor: Tensor) -> Callable[[], Tensor]:
        if not is_plain(tensor) or self._weights.include(tensor):
            return functools.partial(Kept(tensor).again, "an offloaded module")
        key = storage_of(tensor), tensor._version
        if key not in self._copies:
            self._copies[key] = _HostCopy(tensor.detach())
        return functools.partial(self._copies[key].view, tensor.dtype, geometry_of(tensor))
