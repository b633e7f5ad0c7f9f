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
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.data import Subset, default_collate, default_convert
from torch.utils.data.dataloader import _DatasetKind

from vramcast.whole_run.budget import Budget
from vramcast.whole_run.outlines import Largest, outline_of, undrawn

# Shares of the time that is left.
_WHILE_ALIKE = 1 / 80
_ONCE_THEY_DIFFER = 1 / 4

# Where a collate_fn draws sizes.
_MOST_ALIKE = 32  # calls, before it is taken not to
_CHANGES = 32  # of size, since the last record

_MOST_LISTED = 500_000  # samples
_SIZE_NAMES = re.compile("len|size|dur|frame|count|token|num", re.IGNORECASE)
TAIL = 8  # the largest sizes, which tell how much larger an unseen one may be


def size_of(sample: Any) -> float:
    """To rank it among others of its kind."""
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
            sizes = [size_of(one) for one in itertools.takewhile(lambda _: has_time(), samples)]
        if len(sizes) == len(data) and min(sizes) != max(sizes):
            yield sizes


def _rankings(
    iterator: Any, batches: list[Any], has_time: Callable[[], bool]
) -> Iterator[list[float]]:
    """Each is a score for every batch."""
    for sizes in _listed_sizes(iterator._dataset, has_time):
        each = [[sizes[one] for one in _samples_in(iterator, batch)] for batch in batches]
        for measure in (max, sum, lambda some: max(some) * len(some)):
            yield list(map(measure, each))


def _agrees(scores: list[float], totals: dict[int, int]) -> bool:
    """A list may be of something else, such as the names of files."""
    try:
        return statistics.correlation([scores[one] for one in totals], [*totals.values()]) > 0.9
    except statistics.StatisticsError:  # all are alike
        return False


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
        rankings = list(_rankings(iterator, batches, at_length))
        likely = {scores.index(max(scores)) for scores in rankings}
        draws = self._collate_again(iterator, batches[0], budget, has_time=at_length, times=1)
        has_time = budget.until(_WHILE_ALIKE) if draws else at_length
        totals: dict[int, int] = {}
        full: set[tuple[float, ...]] = set()
        is_foretold = False
        rest = (one for one in _scattered(len(batches)) if one not in likely)
        for number in itertools.chain(sorted(likely), rest):
            samples = _fetch(iterator, batches[number])
            uncollated = outline_of(samples) if draws else None
            batch = iterator._collate_fn(samples)
            outline = uncollated or outline_of(batch)
            self.add(batch, batches[number])
            budget.samples += len(_samples_in(iterator, batches[number]))
            if number != len(batches) - 1 and len(full) < 2:
                full.add(outline.sizes)
            totals[number] = outline.total
            self.top = heapq.nlargest(TAIL, [*self.top, outline.total])
            self.seen += 1
            if self.seen == len(likely) + TAIL:
                is_foretold = any(_agrees(scores, totals) for scores in rankings)
            is_foretold = is_foretold and max(totals[one] for one in likely) == self.top[0]
            differs = len(full) > 1 and not is_foretold
            if self.seen > len(likely) + TAIL and not (has_time() if differs else briefly()):
                break
        self.unseen = 0 if is_foretold else self.unseen - self.seen
        if draws:
            largest = batches[max(totals, key=totals.__getitem__)]
            self._collate_again(iterator, largest, budget, has_time=at_length, times=_CHANGES)

    def _collate_again(
        self, iterator: Any, indices: Any, budget: Budget, has_time: Callable[[], bool], times: int
    ) -> bool:
        """A `collate_fn` may draw a size. Whether it changed so many `times` with no new record."""
        if iterator._collate_fn in (default_collate, default_convert):
            return False
        samples, last = _fetch(iterator, indices), None
        alike = changes = 0
        while alike < _MOST_ALIKE * min(times, 8) and changes < times and has_time():
            batch = iterator._collate_fn(copy.deepcopy(samples))
            budget.samples += len(_samples_in(iterator, indices)) // 8
            total = outline_of(batch).total
            is_change = last not in (None, total)
            alike, last = 0 if is_change else alike + 1, total
            is_record = self.add(batch, None)
            changes = 0 if is_record and times > 1 else changes + is_change
        return changes >= times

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
    return iterator._collate_fn(_fetch(iterator, indices))


def _fetch(iterator: Any, indices: Any) -> Any:
    fetcher = _DatasetKind.create_fetcher(  # type: ignore[no-untyped-call]
        _DatasetKind.Map, iterator._dataset, iterator._auto_collation, lambda some: some, False
    )
    return fetcher.fetch(indices)
