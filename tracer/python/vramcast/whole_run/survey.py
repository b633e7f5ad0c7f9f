"""Looks through the batches that a DataLoader has yet to give, for the largest.

Only batches that its own sampler makes are tried, so none is larger than a real one could be. Where
the data set lists its samples' lengths or labels, the highest batches by those come first.
"""

from __future__ import annotations

import contextlib
import copy
import heapq
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.data import Subset
from torch.utils.data.dataloader import _DatasetKind

from vramcast.whole_run.budget import Budget
from vramcast.whole_run.outlines import Largest, outline_of, undrawn

# Shares of the time that is left.
_WHILE_ALIKE = 1 / 80
_ONCE_THEY_DIFFER = 1 / 4

_MOST_LISTED = 500_000  # samples
_SIZE_NAMES = re.compile("len|size|dur|frame|count|token|num", re.IGNORECASE)
TAIL = 8  # the largest sizes, which tell how much larger an unseen one may be


def _size_of(sample: Any) -> float:
    if isinstance(sample, list | str):
        return len(sample)
    return outline_of(sample).total


def _listed_sizes(data: Any, has_time: Callable[[], bool]) -> Iterator[Sequence[float]]:
    """Each is a size for every sample."""
    if isinstance(data, Subset):
        for sizes in _listed_sizes(data.dataset, has_time):
            yield [sizes[index] for index in data.indices]
        return
    members: dict[str, Any]
    members = {"": data} if isinstance(data, list | tuple) else getattr(data, "__dict__", {})
    for name, member in members.items():
        is_vector = getattr(member, "ndim", 0) == 1 and not getattr(member, "is_cuda", False)
        if not (is_vector or isinstance(member, list | tuple)) or len(member) != len(data):
            continue
        samples = member.tolist() if is_vector else member
        if isinstance(samples[0], int | float):
            sizes = samples if _SIZE_NAMES.search(name) else []
        else:
            sizes = [_size_of(one) for one in itertools.takewhile(lambda _: has_time(), samples)]
        if len(sizes) == len(data) and min(sizes) != max(sizes):
            yield sizes


def _scattered(count: int) -> Iterator[int]:
    """Each number below `count`, so that any first few lie all over."""
    step = next(one for one in itertools.count(round(count * 0.618)) if math.gcd(one, count) == 1)
    return ((count - 1 + i * step) % count for i in range(count))


class Survey:
    """`largest` has a function that gives each of those batches."""

    def __init__(self, iterator: Any, left: int | None, budget: Budget) -> None:
        self.largest: Largest[Callable[[Any], Any]] = Largest()
        self.seen = 0
        self.top: list[int] = []
        self.is_outdated = False
        began = budget.spent()
        batches = self._list(iterator, left)
        self.unseen = max(left or 0, len(batches))
        self.last = batches[-1] if batches and len(batches) == left else None
        # It may be a data set that only its workers can open.
        with undrawn(), contextlib.suppress(Exception):
            self._look(iterator, batches, budget)
        self.is_cheap = budget.spent() - began < budget.limit * _WHILE_ALIKE / 4

    @staticmethod
    def _list(iterator: Any, left: int | None) -> list[Any]:
        batches, samples = [], 0
        most = _MOST_LISTED if left is not None else min(len(iterator._dataset), _MOST_LISTED)
        for indices in iterator._sampler_iter:
            batches.append(indices)
            if (samples := samples + len(_samples_in(iterator, indices))) >= most:
                break
        iterator._sampler_iter = itertools.chain(batches, iterator._sampler_iter)
        return batches

    def _look(self, iterator: Any, batches: list[Any], budget: Budget) -> None:
        briefly, at_length = budget.until(_WHILE_ALIKE), budget.until(_ONCE_THEY_DIFFER)
        likely = set()
        for sizes in _listed_sizes(iterator._dataset, at_length):
            each = [[sizes[one] for one in _samples_in(iterator, batch)] for batch in batches]
            for measure in (max, sum, lambda some: max(some) * len(some)):
                scores = list(map(measure, each))
                likely.add(scores.index(max(scores)))
        by_list, totals = 0, []
        full: set[tuple[float, ...]] = set()
        rest = (one for one in _scattered(len(batches)) if one not in likely)
        for number in itertools.chain(sorted(likely), rest):
            batch = load(iterator, batches[number])
            outline = outline_of(batch)
            self.add(batch, batches[number])
            totals.append(outline.total)
            count = len(_samples_in(iterator, batches[number]))
            budget.samples += count
            if number != len(batches) - 1 and len(full) < 2:
                full.add(outline.sizes)
            by_list = max(totals) if number in likely else by_list
            is_foretold = by_list >= max(totals[-1], self.top[0] if self.top else 0)
            self.top = heapq.nlargest(TAIL, [*self.top, outline.total])
            self.seen += 1
            differs = len(full) > 1 and not is_foretold
            if self.seen > len(likely) + TAIL and not (at_length() if differs else briefly()):
                break
        self.unseen = 0 if by_list >= self.top[0] else self.unseen - self.seen

    def add(self, batch: Any, indices: Any) -> bool:
        """Whether it is among the largest. One that is on the GPU is not held, but loaded again."""
        outline = outline_of(batch)
        if not outline.is_on_gpu:
            return self.largest.add(outline, lambda _: copy.deepcopy(batch))
        return indices is not None and self.largest.add(outline, lambda own: load(own, indices))


def _samples_in(iterator: Any, indices: Any) -> Sequence[Any]:
    return indices if iterator._auto_collation else (indices,)


def load(iterator: Any, indices: Any) -> Any:
    """One batch, in this process."""
    fetcher = _DatasetKind.create_fetcher(  # type: ignore[no-untyped-call]
        _DatasetKind.Map, iterator._dataset, iterator._auto_collation, iterator._collate_fn, False
    )
    return fetcher.fetch(indices)
