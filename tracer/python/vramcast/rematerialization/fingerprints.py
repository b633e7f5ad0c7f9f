"""Tells whether tensors still have the values that they had.

A fingerprint is a few sums, taken on the tensor's own device with no copy of it. Those of the two
passes are compared when the backward pass ends, so that the host waits for the device only once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from vramcast.rematerialization.tensors import is_blank, is_freed

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_WEIGHTS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_PARTS = 64  # so that values which only move are noticed too


def _of_bits(tensor: Tensor) -> Tensor:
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


def _of_weights(weights: list[Tensor]) -> Tensor:
    """A row for each, of its norm and its largest value. They are too many to sum one by one."""
    norms = torch.stack(torch._foreach_norm(weights, 2, dtype=torch.float64))
    largest = torch.stack(torch._foreach_max(weights))
    return torch.stack((norms, largest), 1).view(torch.int64)


def is_weight(parameter: Tensor) -> bool:
    """Whether it can share a fingerprint with others of its device and type."""
    return parameter.dtype in _WEIGHTS and parameter.numel() > 0


Complaint = Callable[[], Exception]


class _Comparison(NamedTuple):
    before: Tensor
    after: Tensor
    complaints: dict[int, Complaint]  # by row; the other rows are free to differ


class _Comparisons:
    """Those that wait for the end of one backward pass."""

    def __init__(self) -> None:
        self.waiting: list[_Comparison] = []

    def settle(self) -> None:
        waiting, self.waiting = self.waiting, []
        for device in {one.before.device for one in waiting}:
            here = [one for one in waiting if one.before.device == device]
            before = torch.cat([one.before.view(-1) for one in here])
            after = torch.cat([one.after.view(-1) for one in here])
            if is_blank(before) or torch.equal(before, after):
                continue
            for one in here:
                for (row,) in (one.before != one.after).any(1).nonzero().tolist():
                    if row in one.complaints:
                        raise one.complaints[row]()


_by_pass: WeakValueDictionary[int, _Comparisons] = WeakValueDictionary()


def _compare(comparison: _Comparison, backward_pass: int) -> None:
    comparisons = _by_pass.get(backward_pass) or _Comparisons()
    comparisons.waiting.append(comparison)
    if backward_pass == -1:
        comparisons.settle()
    elif backward_pass not in _by_pass:
        _by_pass[backward_pass] = comparisons
        torch.autograd.Variable._execution_engine.queue_callback(comparisons.settle)


class Fingerprint:
    """Of one tensor, or of many weights."""

    def __init__(self, tensors: list[Tensor], *, of_weights: bool = False) -> None:
        self._tensors, self._of_weights = tensors, of_weights
        self._before = self._take() if self._can_be_taken() else None
        self._backward_pass = -1  # the last in which it was taken again
        self._complaints: dict[int, Complaint] = {}

    def _can_be_taken(self) -> bool:
        """Not into a CUDA graph, whose replays run no Python that could compare it."""
        is_captured = self._tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()
        return not is_captured and not any(map(is_freed, self._tensors))

    def _take(self) -> Tensor:
        return _of_weights(self._tensors) if self._of_weights else _of_bits(self._tensors[0])

    def take_again(self) -> None:
        """Ahead of the first require_same() of this backward pass."""
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass != self._backward_pass and self._can_be_taken():
            self._compare({}, backward_pass)

    def require_same(self, row: int, complaint: Complaint) -> None:
        """If that tensor has changed, the error is raised before `backward()` returns."""
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass == self._backward_pass != -1:
            self._complaints[row] = complaint
        else:
            self._compare({row: complaint}, backward_pass)

    def _compare(self, complaints: dict[int, Complaint], backward_pass: int) -> None:
        self._backward_pass, self._complaints = backward_pass, complaints
        if self._before is not None and self._can_be_taken():
            _compare(_Comparison(self._before, self._take(), complaints), backward_pass)
