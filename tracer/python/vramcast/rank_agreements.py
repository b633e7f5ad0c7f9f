"""Lets ranks that are traced apart agree on a few numbers, such as the length to pad to.

At first each rank only notes what it brings to a small all-reduce or all-gather, and gets what it
would if all brought the same. If they did not, engine/ranks/rank_runs.cpp runs them again, and each
then gets what follows from the notes of all.
"""

from __future__ import annotations

import ctypes
import json
import math
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vramcast import probe_build
from vramcast.libraries.wrapping import around
from vramcast.rank_messages import c10d, deliver_at, distributed, is_on, mail, members_of, name_of

_MOST_NUMBERS = 8
_TYPES: dict[torch.dtype, Any] = {
    torch.int64: ctypes.c_int64,
    torch.int32: ctypes.c_int32,
    torch.float32: ctypes.c_float,
    torch.float64: ctypes.c_double,
}
_REDUCTIONS: dict[Any, Any] = {
    c10d.ReduceOp.MAX: max,
    c10d.ReduceOp.MIN: min,
    c10d.ReduceOp.SUM: sum,
}

Numbers = Sequence[float]
_objects = threading.local()


def _shares(group: Any, what: str, own: Numbers | None) -> list[Numbers] | None:
    """By member, in the second run; None in the first, or if `own` is not known."""
    members = members_of(group)
    kind = f"share.{name_of(members)}.{what}"
    is_known = own is not None and all(map(math.isfinite, own))
    notes = mail().share(kind, members, json.dumps(own) if is_known else None)
    return None if notes is None else [json.loads(one) for one in notes]


def _shares_of(group: Any, tensor: Tensor) -> list[Numbers] | None:
    if not is_on() or getattr(_objects, "are_sent", False) or type(tensor) is not Tensor:
        return None
    is_small = 0 < tensor.numel() <= _MOST_NUMBERS and not tensor.is_meta
    if not is_small or tensor.dtype not in _TYPES or not tensor.is_contiguous():
        return None
    values, is_known = probe_build.load()[0].values_in(tensor) or (b"", False)
    own = (_TYPES[tensor.dtype] * tensor.numel()).from_buffer_copy(values)[:] if is_known else None
    return _shares(group, f"{tensor.dtype}.{tensor.numel()}", own)


def _give_at(work: Any, results: Sequence[tuple[Tensor, Numbers]]) -> None:
    def deliver() -> None:
        for tensor, numbers in results:
            if tensor.is_contiguous():
                # A sum that is too large wraps round, as on a GPU.
                values = bytes((_TYPES[tensor.dtype] * len(numbers))(*numbers))
                probe_build.load()[0].give_values(tensor, values, True)

    deliver_at([work], [deliver])


def _all_reduce(call: Any, group: Any, tensors: Any, *rest: Any, **named: Any) -> Any:
    asked = getattr(rest[0], "reduceOp", rest[0]) if rest else None
    reduce = next((one for name, one in _REDUCTIONS.items() if rest and asked == name), None)
    shares = _shares_of(group, tensors[0]) if reduce and isinstance(tensors, list) else None
    work = call(group, tensors, *rest, **named)
    if shares and reduce:
        _give_at(work, [(tensors[0], [reduce(one) for one in zip(*shares, strict=True)])])
    return work


def _all_gather(call: Any, group: Any, outputs: Any, own: Any, *rest: Any, **named: Any) -> Any:
    """Into a list of lists of tensors, or into one."""
    shares = _shares_of(group, own[0] if isinstance(own, list) else own)
    work = call(group, outputs, own, *rest, **named)
    if shares and isinstance(outputs, Tensor):
        _give_at(work, [(outputs, [number for one in shares for number in one])])
    elif shares:
        _give_at(work, list(zip(outputs[0] if isinstance(own, list) else outputs, shares)))  # noqa: B905
    return work


def _sending_objects(call: Any, *arguments: Any, **named: Any) -> Any:
    """The lengths of the pickles must stay those of the pickles that arrive."""
    _objects.are_sent = True
    try:
        return call(*arguments, **named)
    finally:
        _objects.are_sent = False


def _all_gather_object(
    call: Any, object_list: Any, obj: Any, group: Any = None, *rest: Any, **named: Any
) -> None:
    _sending_objects(call, object_list, obj, group, *rest, **named)
    if is_on() and type(obj) is int and not c10d._rank_not_in_group(group):
        shares = _shares(group or c10d._get_default_group(), "int", [obj]) or ()
        object_list[: len(shares)] = [one for (one,) in shares]


def watch_agreements(group_class: type) -> None:
    """Of ProcessGroup, or of a stand-in that has methods of its own."""
    around(group_class, "allreduce")(_all_reduce)
    for name in ("allgather", "_allgather_base", "all_gather_single"):
        around(group_class, name)(_all_gather)


def install() -> None:
    """Each hook asks about its run only when it is called."""
    watch_agreements(distributed.ProcessGroup)
    for name, ours in (
        ("all_gather_object", _all_gather_object),
        ("gather_object", _sending_objects),
    ):
        around(c10d, name)(ours)
        setattr(distributed, name, getattr(c10d, name))
