"""Selective recomputation: the costly operators' results are kept, and stand in for their calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from vramcast.rematerialization.call_state import RandomState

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


class _Product(NamedTuple):
    name: str
    results: Any
    versions: list[int]
    random: RandomState | None  # after it, if it draws numbers
    saves_before: int


def _versions(results: Any) -> list[int]:
    return [one._version for one in tree_leaves(results) if isinstance(one, Tensor)]


def _alias(tensor: Tensor) -> Tensor:
    """Below autograd, detach() would not share the counter that shows writes in place."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        return tensor.detach()


class _OnProducts(TorchDispatchMode):
    def __init__(self, handle: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.name() in _PRODUCTS:
            return self._handle(op, args, kwargs or {})
        return op(*args, **(kwargs or {}))


class KeptProducts:
    """Those of one run, in order. `saves` says how many tensors the run has saved so far."""

    def __init__(self, saves: Callable[[], int]) -> None:
        self._saves = saves
        self._kept: deque[_Product] = deque()

    def keeping(self) -> TorchDispatchMode:
        """For a member's first call."""
        return _OnProducts(self._keep)

    def _keep(self, op: Any, args: Any, keywords: Any) -> Any:
        results = op(*args, **keywords)
        aliases = tree_map_only(Tensor, _alias, results)
        draws = torch.Tag.nondeterministic_seeded in op.tags
        random = RandomState(args[0].device.index if args[0].is_cuda else None) if draws else None
        self._kept.append(_Product(op.name(), aliases, _versions(aliases), random, self._saves()))
        return results

    def drop_unneeded(self) -> None:
        """Those that a recomputation stops short of."""
        while self._kept and self._kept[-1].saves_before == self._saves():
            self._kept.pop()

    def handing_back(self) -> TorchDispatchMode:
        """For the second calls. What has been changed, or handed back before, is computed."""
        kept, self._kept = self._kept, deque()

        def hand_back(op: Any, args: Any, keywords: Any) -> Any:
            product = kept.popleft() if kept else None
            if product and (product.name, product.versions) == (
                op.name(),
                _versions(product.results),
            ):
                if product.random is not None:
                    product.random.restore()
                return product.results
            del product
            return op(*args, **keywords)

        return _OnProducts(hand_back)
