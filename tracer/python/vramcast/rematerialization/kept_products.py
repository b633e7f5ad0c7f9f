"""Selective recomputation: the costly operators' results are kept, and stand in for their calls."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Container
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from vramcast import job_rules
from vramcast.rematerialization.caller import Caller, Traits
from vramcast.rematerialization.outside import Outside
from vramcast.rematerialization.player import Player
from vramcast.rematerialization.recorder import Recorder
from vramcast.rematerialization.tensors import address_of, is_blank, is_plain, shape_of, storage_of
from vramcast.rematerialization.unseen_writes import UnseenWrites

_PRODUCTS = frozenset(job_rules.ask("kept_products"))


def _alias(tensor: Tensor) -> Tensor:
    """Below autograd, detach() would not share the counter that shows writes in place."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        return tensor.detach()


def _plain_tensors(values: Any) -> list[Tensor]:
    return [one for one in tree_leaves(values) if is_plain(one)]


class _Product:
    def __init__(self, op: Any, results: Any, step: int, saves_before: int, caller: Caller) -> None:
        self.caller = caller
        self.watched: list[Outside] = []
        self.op = op
        self.step = step  # its id()
        self.results = tree_map_only(Tensor, _alias, results)
        self.saves_before = saves_before
        tensors = _plain_tensors(self.results)
        self.versions = [(one, one._version) for one in tensors]
        self.is_spoiled = not tensors  # those of a subclass cannot be watched

    def is_unchanged(self, exposed: Container[int]) -> bool:
        return not self.is_spoiled and all(
            one._version == known and address_of(one) not in exposed for one, known in self.versions
        )

    def require_same(self) -> None:
        """If the program still had it after the pass, it may have written through `.data`."""
        for one in self.watched:
            if one.fingerprint is not None:
                fingerprint, row = one.fingerprint
                traits = Traits(one.address, shape_of(one.tensor), is_argument=False)
                fingerprint.require_same(row, functools.partial(self.caller.changed, traits))


class _Mode(TorchDispatchMode):
    def __init__(self, handle: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Or the recorder would be shown, from below autograd, what C++ code dispatches.
        with torch._C.DisableTorchFunction():
            return self._handle(op, args, kwargs or {})


class KeptProducts:
    """Those of one run, in order."""

    def __init__(self, recorder: Recorder, writes: UnseenWrites) -> None:
        self._writes = writes
        self._recorder = recorder
        self._kept: deque[_Product] = deque()
        self._by_storage: WeakValueDictionary[StorageWeakRef, _Product] = WeakValueDictionary()

    def keeping(self) -> TorchDispatchMode:
        """For a member's call."""
        return _Mode(self._keep)

    def _keep(self, op: Any, args: Any, keywords: Any) -> Any:
        results = op(*args, **keywords)
        if op.name() in _PRODUCTS and (step := self._recorder.step) is not None:
            self._kept.append(
                _Product(op, results, id(step), self._recorder.saves, self._recorder.caller)
            )
            for one in _plain_tensors(results):
                self._by_storage[storage_of(one)] = self._kept[-1]
                self._watch(self._kept[-1], one)
        elif op._schema.is_mutable:  # perhaps through .data, which counts no version
            self.spoil(results if results is not None else args[0])
        elif op.name() == "aten::_unsafe_view":  # as matmul returns; it counts its own versions
            for product, view in self._products_in(results):
                product.versions.append((_alias(view), view._version))
                self._watch(product, view)
        return results

    def _watch(self, product: _Product, tensor: Tensor) -> None:
        if not is_blank(tensor):
            product.watched.append(Outside(tensor))
            self._writes.watch(product.watched[-1], tensor)

    def spoil(self, written: Any) -> None:
        """The products among those tensors will be computed again."""
        for product, _ in self._products_in(written):
            product.is_spoiled = True
            product.watched.clear()

    def _products_in(self, values: Any) -> list[tuple[_Product, Tensor]]:
        found = ((self._by_storage.get(storage_of(one)), one) for one in _plain_tensors(values))
        return [(product, one) for product, one in found if product is not None]

    def drop_unneeded(self) -> None:
        """Those that a recomputation stops short of."""
        while self._kept and self._kept[-1].saves_before == self._recorder.saves:
            self._kept.pop()

    def handing_back(self, player: Player) -> TorchDispatchMode:
        """For playing the tape. What has been changed, or handed back before, is computed."""
        by_step: defaultdict[int, deque[_Product]] = defaultdict(deque)
        while self._kept:
            by_step[self._kept[0].step].append(self._kept.popleft())
        exposed = self._recorder.exposed

        def hand_back(op: Any, args: Any, keywords: Any) -> Any:
            kept = by_step.get(id(player.step))
            product = kept.popleft() if kept and op.name() in _PRODUCTS else None
            if product is None or product.op != op or not product.is_unchanged(exposed):
                del product
                return op(*args, **keywords)
            product.require_same()
            return product.results

        return _Mode(hand_back)
