"""Shows a write that PyTorch does not count: one through `.data`, NumPy or a pointer.

A fingerprint is a few sums, taken on the tensor's own device with no copy of it. Those of the two
passes are compared when the backward pass ends, so that the host waits for the device only once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from vramcast.rematerialization.tensors import is_blank

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PARTS = 64  # so that values which only move are noticed too


def of_bits(tensor: Tensor) -> Tensor:
    """One row: the sums of its bits, taken as whole numbers."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    size = tensor.element_size()
    words, rest = divmod(tensor.numel() * size, 8)
    is_whole = words and not rest and not tensor.storage_offset() * size % 8
    if is_whole and (tensor.is_contiguous() or _has_no_gaps(tensor)):
        flat = tensor.as_strided((tensor.numel(),), (1,)).view(torch.int64)
        return flat.view(1, math.gcd(words, _PARTS), -1).sum(2)
    # A wider sum would first make a wider copy.
    bits = tensor.view(_INTEGERS[size]).sum(dtype=_INTEGERS[size])
    sums = [bits, tensor.sum()] if tensor.is_floating_point() and size > 1 else [bits]
    return torch.stack([one.double() for one in sums]).view(1, -1).view(torch.int64)


def _has_no_gaps(tensor: Tensor) -> bool:
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def of_weights(weights: list[Tensor]) -> Tensor:
    """A row for each, of its norm and its largest value. They are too many to sum one by one."""
    norms = torch.stack(torch._foreach_norm(weights, 2, dtype=torch.float64))
    largest = torch.stack(torch._foreach_max(weights))
    return torch.stack((norms, largest), 1).view(torch.int64)


class _Comparisons:
    """Those that wait for the end of one backward pass."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Tensor, Tensor, Callable[[int], None]]] = []

    def settle(self) -> None:
        pairs, self.pairs = self.pairs, []
        for device in {before.device for before, _, _ in pairs}:
            here = [one for one in pairs if one[0].device == device]
            sides = [torch.cat([one[side].view(-1) for one in here]) for side in (0, 1)]
            if is_blank(sides[0]) or torch.equal(*sides):
                continue
            for before, after, complain in here:
                for (row,) in (before != after).any(1).nonzero().tolist():
                    complain(row)


_by_pass: WeakValueDictionary[int, _Comparisons] = WeakValueDictionary()


def require_equal(before: Tensor, after: Tensor, complain: Callable[[int], None]) -> None:
    """`complain` is given each row that differs, before `backward()` returns."""
    backward_pass = torch._C._current_graph_task_id()
    comparisons = _by_pass.get(backward_pass) or _Comparisons()
    comparisons.pairs.append((before, after, complain))
    if backward_pass == -1:
        comparisons.settle()
    elif backward_pass not in _by_pass:
        _by_pass[backward_pass] = comparisons
        torch.autograd.Variable._execution_engine.queue_callback(comparisons.settle)
