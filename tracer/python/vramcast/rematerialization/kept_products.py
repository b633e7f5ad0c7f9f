"""Selective recomputation: the costly operators' results are kept, and stand in for their calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from vramcast.rematerialization.arguments import is_plain, storage_of
from vramcast.rematerialization.random_state import RandomState

# simulator/what_if/checkpoint/products.cpp has the same.
_PRODUCTS = frozenset(
    (
        "aten::mm",
        "aten::addmm",
        "aten::bmm",
        "aten::baddbmm",
        "aten::convolution",
        "aten::_scaled_dot_product_flash_attention",
        "aten::_scaled_dot_product_efficient_attention",
        "aten::_scaled_dot_product_cudnn_attention",
    )
)


def _alias(tensor: Tensor) -> Tensor:
    """Below autograd, detach() would not share the counter that shows writes in place."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        return tensor.detach()


def _plain_tensors(values: Any) -> list[Tensor]:
    return [one for one in tree_leaves(values) if is_plain(one)]


class _Product:
    def __init__(self, op: Any, results: Any, saves_before: int) -> None:
        self.op = op
        self.results = tree_map_only(Tensor, _alias, results)
        self.saves_before = saves_before
        tensors = _plain_tensors(self.results)
        self.versions = [(one, one._version) for one in tensors]
        self.is_spoiled = not tensors  # those of a subclass cannot be watched
        self.random = None
        if tensors and torch.Tag.nondeterministic_seeded in op.tags:
            self.random = RandomState(tensors[0].device.index if tensors[0].is_cuda else None)

    def is_unchanged(self) -> bool:
        return not self.is_spoiled and all(one._version == known for one, known in self.versions)


class _Mode(TorchDispatchMode):
    def __init__(self, handle: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(op, args, kwargs or {})


class KeptProducts:
    """Those of one run, in order. `saves` says how many tensors the run has saved so far."""

    def __init__(self, saves: Callable[[], int]) -> None:
        self._saves = saves
        self._kept: deque[_Product] = deque()
        self._by_storage: WeakValueDictionary[StorageWeakRef, _Product] = WeakValueDictionary()

    def keeping(self) -> TorchDispatchMode:
        """For a member's first call."""
        return _Mode(self._keep)

    def _keep(self, op: Any, args: Any, keywords: Any) -> Any:
        results = op(*args, **keywords)
        if op.name() in _PRODUCTS:
            self._kept.append(_Product(op, results, self._saves()))
            for one in _plain_tensors(results):
                self._by_storage[storage_of(one)] = self._kept[-1]
        elif op._schema.is_mutable:  # perhaps through .data, which counts no version
            for product, _ in self._products_in(results if results is not None else args[0]):
                product.is_spoiled = True
        elif op.name() == "aten::_unsafe_view":  # as matmul returns; it counts its own versions
            for product, view in self._products_in(results):
                product.versions.append((_alias(view), view._version))
        return results

    def _products_in(self, values: Any) -> list[tuple[_Product, Tensor]]:
        found = ((self._by_storage.get(storage_of(one)), one) for one in _plain_tensors(values))
        return [(product, one) for product, one in found if product is not None]

    def drop_unneeded(self) -> None:
        """Those that a recomputation stops short of."""
        while self._kept and self._kept[-1].saves_before == self._saves():
            self._kept.pop()

    def handing_back(self) -> TorchDispatchMode:
        """For the second calls. What has been changed, or handed back before, is computed."""
        kept, self._kept = self._kept, deque()

        def hand_back(op: Any, args: Any, keywords: Any) -> Any:
            product = kept.popleft() if kept and op.name() in _PRODUCTS else None
            if product is None or product.op != op or not product.is_unchanged():
                del product
                return op(*args, **keywords)
            if product.random is not None:
                product.random.restore()
            return product.results

        return _Mode(hand_back)
