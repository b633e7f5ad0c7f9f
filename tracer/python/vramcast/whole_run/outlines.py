"""The sizes within a batch, and which batches are the largest."""

from __future__ import annotations

import contextlib
import math
import random
import sys
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import torch

_DEEPEST = 4
_MOST_PARTS = 8  # a longer list is summed up
_MOST_KINDS = 64  # past this, names are taken to be data, such as paths
_MOST_KEPT = 6

Batch = TypeVar("Batch")


class Outline(NamedTuple):
    """`sizes` has one number for each part. A plain number stands for itself."""

    sizes: tuple[float, ...]
    total: int  # of the elements in its tensors
    names: Hashable  # its strings, and the identities of what is not data
    is_on_gpu: bool


class _Reader:
    def __init__(self) -> None:
        self.total = 0
        self.names: list[Hashable] = []
        self.is_on_gpu = False

    def sizes(self, value: Any, depth: int) -> list[float]:
        if isinstance(value, int | float):
            return [value]
        if isinstance(value, str | bytes):
            self.names.append(value)
            return [len(value)]
        if isinstance(shape := getattr(value, "shape", None), tuple):
            self.is_on_gpu |= getattr(value, "is_cuda", False) is True
            self.total += (elements := math.prod(shape))
            return [elements, max(shape[1:], default=0)]
        if callable(value) or isinstance(value, torch.utils.data.DataLoader):
            self.names.append(id(value))
            return []
        if not isinstance(value, list | tuple | Mapping):
            value = getattr(value, "__dict__", ())
        parts = list(value.values() if isinstance(value, Mapping) else value)
        if len(parts) > _MOST_PARTS and isinstance(parts[0], int | float):
            self.total += len(parts)
            return [len(parts)]
        each = [self.sizes(one, depth + 1) for one in parts] if depth < _DEEPEST else []
        if isinstance(value, Mapping) or len(each) <= _MOST_PARTS:
            return [size for sizes in each for size in sizes]
        largest = [max(sizes, default=0) for sizes in each]
        return [sum(largest), max(largest)]


def outline_of(batch: Any) -> Outline:
    """Of tensors and arrays, in any containers."""
    reader = _Reader()
    sizes = tuple(reader.sizes(batch, 0))
    return Outline(sizes, reader.total, tuple(reader.names), reader.is_on_gpu)


class Largest(Generic[Batch]):
    """The batches that hold a record, in total or in any one part."""

    def __init__(self) -> None:
        self.varies = False
        self._records: dict[Hashable, tuple[float, Outline, Batch]] = {}
        self._first: tuple[float, ...] | None = None
        self._names: set[Hashable] = set()

    def add(self, outline: Outline, batch: Batch) -> bool:
        """Whether it sets one."""
        self._first = outline.sizes if self._first is None else self._first
        self.varies |= outline.sizes != self._first
        sets_one = False
        for part, size in enumerate((outline.total, *outline.sizes[: 8 * _MOST_PARTS])):
            if part not in self._records or size > self._records[part][0]:
                self._records[part] = (size, outline, batch)
                sets_one = True
        return sets_one

    def is_new_kind(self, outline: Outline) -> bool:
        """Whether it names something that none before did, as in a list of models to try."""
        if len(self._names) >= _MOST_KINDS or outline.names in self._names:
            return False
        self._names.add(outline.names)
        return len(self._names) > 1

    def has_names(self) -> bool:
        """Whether one batch cannot stand for another."""
        return 1 < len(self._names) < _MOST_KINDS

    def batches(self) -> list[Batch]:
        """The largest in total first."""
        held = {id(batch): (outline.total, batch) for _, outline, batch in self._records.values()}
        ranked = sorted(held.values(), key=lambda one: -one[0])
        return [batch for _, batch in ranked[:_MOST_KEPT]]


@contextlib.contextmanager
def undrawn() -> Iterator[None]:
    """Leaves the global generators as they were, so that the program draws what it would have."""
    numpy = sys.modules.get("numpy.random")
    states = random.getstate(), torch.get_rng_state(), numpy and numpy.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        torch.set_rng_state(states[1])
        if numpy:
            numpy.set_state(states[2])
