"""The items of a `for` loop, and the ways to get past many of them."""

from __future__ import annotations

import collections
import gc
import heapq
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from types import FrameType, GeneratorType
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from vramcast.whole_run import loaders
from vramcast.whole_run.budget import Budget
from vramcast.whole_run.counters import SIZED_ITERATORS
from vramcast.whole_run.outlines import Largest, Outline, outline_of
from vramcast.whole_run.survey import TAIL
from vramcast.whole_run.watching import NUMBERS, Watch, plain, watched

_NOTHING: Any = object()
_AT_ONCE = 4096  # items, between two looks at the time
_FOR_TAKING = 1 / 3  # of the time that is left


def _numbers(item: Any) -> list[Any]:
    """Those that `range`, `enumerate` and `zip` put into an item."""
    if type(item) is tuple:
        return [number for part in item for number in _numbers(part)]
    return [plain(item)] if type(item) in NUMBERS else []


def _with_numbers(item: Any, numbers: Iterator[Any]) -> Any:
    if type(item) is tuple:
        return tuple(_with_numbers(part, numbers) for part in item)
    return next(numbers) if type(item) in NUMBERS else item


def _sources(iterator: Any, *, looks_into_generators: bool) -> list[Any]:
    """The iterators and loaders with a length that it takes from."""
    found, level = [], [iterator]
    for _ in range(8):
        inner = []
        for one in level:
            kind = type(one)
            if kind in SIZED_ITERATORS:
                found.append(one)
            elif issubclass(kind, _BaseDataLoaderIter):
                found.append(loaders.feed_of(one))
            elif kind in (GeneratorType, FrameType, itertools.cycle, itertools.chain):
                inner += gc.get_referents(one) if looks_into_generators else []
            elif kind is tuple or hasattr(kind, "__next__"):
                inner += gc.get_referents(one)[:32]
        level = list({id(one): one for one in inner}.values())
    return found


def _left_in(source: Any) -> int | None:
    return source.left if isinstance(source, loaders.Feed) else operator.length_hint(source)


def _is_indexed_feed(source: Any) -> bool:
    return isinstance(source, loaders.Feed) and source.can_be_indexed


class Items:
    """Of one run of a loop. `work` is what the GPU has been given so far."""

    def __init__(self, iterator: Iterator[Any], work: Callable[[], int]) -> None:
        self.is_endless = type(iterator) in (itertools.count, itertools.cycle)
        self.trusts_generators = True  # to end when what they take from does
        self.seen = self.unseen = 0  # items that were passed over, as they were looked at or not
        self.top: list[int] = []
        self.feeds: set[Hashable] = set()  # the keys of those that it takes from
        self._iterator = iterator
        self._has_only_counts = False
        self._work = work
        self._uses_gpu = self._has_loader = False
        self._numbers: list[Any] = []
        self._changes: list[list[Any]] = []  # of those, in the last two turns
        self._owed = 0  # turns that were passed over without taking their items
        self._is_steady = False
        self._largest: Largest[Any] = Largest()
        self._next: Any = _NOTHING

    def left(self) -> int | None:
        """As far as can be told."""
        sources = _sources(self._iterator, looks_into_generators=self.trusts_generators)
        return min((left for left in map(_left_in, sources) if left is not None), default=None)

    def make_steady(self) -> None:
        """From now on the largest item so far stands for the rest, as with a loader."""
        self._is_steady = True

    def _slopes(self) -> list[Any]:
        """For each number in an item, how it moves with each turn; 0 if it is data."""
        if not self._changes or len(self._changes[0]) != len(self._changes[-1]):
            return [0] * len(self._numbers)
        pairs = zip(self._changes[0], self._changes[-1], strict=True)
        return [last if last == first and type(last) is int else 0 for first, last in pairs]

    def _outline(self, item: Any) -> Outline:
        numbers, slopes = _numbers(item), self._slopes()
        if len(numbers) == len(slopes):
            data = (0 if slope else one for one, slope in zip(numbers, slopes, strict=True))
            item = _with_numbers(item, data)
        return outline_of(item)

    def _in_place_of(self, item: Any, other: Any) -> Any:
        """`other`, with the counts that `item` has."""
        own, others, slopes = _numbers(item), _numbers(other), self._slopes()
        if not len(own) == len(others) == len(slopes):
            return item
        each = zip(own, others, slopes, strict=True)
        return _with_numbers(other, (count if slope else data for count, data, slope in each))

    def take(self, watch: Watch | None, stride: int, passed: int) -> Any:
        """The next, after `passed` turns that were not run. Its counts are watched."""
        item, self._next = self._next, _NOTHING
        if item is _NOTHING:
            before, positions = self._work(), loaders.positions()
            item = next(self._iterator)
            for feed, position in loaders.positions().items():
                if positions.get(feed) != position:
                    self.feeds.add(feed.key)
                    self._has_loader |= feed.can_be_indexed
            self._uses_gpu |= self._work() != before
        numbers, slopes = _numbers(item), self._slopes()
        if len(numbers) == len(self._numbers):
            numbers = [one + slope * self._owed for one, slope in zip(numbers, slopes, strict=True)]
            if not passed:
                change = list(map(operator.sub, numbers, self._numbers))
                self._changes = [*self._changes[-1:], change]
        else:
            self._changes = []
        self._numbers = numbers
        if self._is_steady and not self._has_loader:
            item = self._steady(item)
        if watch is None or not any(slopes := self._slopes()):
            return item
        each = zip(_numbers(item), numbers, slopes, strict=False)
        counts = (watched(now, watch, slope * stride) if slope else own for own, now, slope in each)
        return _with_numbers(item, counts) if len(_numbers(item)) == len(numbers) else item

    def _steady(self, item: Any) -> Any:
        outline, largest = self._outline(item), self._largest
        self._has_only_counts = not any(outline.sizes) and not outline.names and any(self._slopes())
        if largest.is_new_kind(outline) | largest.add(outline, None if self._uses_gpu else item):
            return item
        if self._uses_gpu or largest.has_names() or not largest.varies:
            return item
        return self._in_place_of(item, largest.batches()[0])

    def pass_over(self, turns: int, stride: int, budget: Budget, *, has_end: bool) -> int:
        """Returns how many it did. It stops at an item that is the largest yet, or the last.

        `has_end`: the loop will end by a count, even if its iterator is left behind.
        """
        sources = _sources(self._iterator, looks_into_generators=True)
        has_loader = self._has_loader or any(map(_is_indexed_feed, sources))
        if self._uses_gpu and has_loader and self._leave_behind(turns, has_end=False):
            return turns
        has_time = budget.until(_FOR_TAKING)
        with loaders.standing_in():
            if has_loader or self._has_only_counts:
                done = self._drop(turns, has_time)
            else:
                done = self._look_through(turns, stride, has_time, budget)
        is_late = self._next is _NOTHING and done < turns
        if is_late and self._leave_behind(turns - done, has_end=has_end):
            self.unseen += 0 if has_loader else turns - done
            return turns
        return done

    def _leave_behind(self, turns: int, *, has_end: bool) -> bool:
        """Moves what the iterator takes from, and not the iterator."""
        sources = _sources(self._iterator, looks_into_generators=self.trusts_generators)
        lefts = [left for left in map(_left_in, sources) if left is not None]
        if not (min(lefts) > turns if lefts else has_end):
            return False
        for source in sources:
            if isinstance(source, loaders.Feed):
                source.pass_over(turns)
            else:
                collections.deque(itertools.islice(source, turns), maxlen=0)
        self._owed += turns
        return True

    def _drop(self, turns: int, has_time: Callable[[], bool]) -> int:
        done, last = 0, _NOTHING
        while done < turns and has_time():
            wanted = min(turns - done, _AT_ONCE)
            taken = collections.deque(enumerate(itertools.islice(self._iterator, wanted), 1), 1)
            count, last = taken[0] if taken else (0, last)
            done += count
            if count < wanted:
                self._next = last
                return max(done - 1, 0)
        return done

    def _look_through(
        self, turns: int, stride: int, has_time: Callable[[], bool], budget: Budget
    ) -> int:
        done, item, wanted = 0, _NOTHING, _NOTHING
        for item in itertools.islice(self._iterator, turns):
            outline = self._outline(item)
            self.seen += 1
            self.top = heapq.nlargest(TAIL, [*self.top, outline.total])
            budget.samples += self.seen % 16 == 0
            is_record = self._largest.add(outline, None if self._uses_gpu else item)
            is_new_kind = self._largest.is_new_kind(outline)
            wanted = item if is_record or is_new_kind else wanted
            # Data that is sorted by length sets a record with every item.
            stops = wanted is not _NOTHING and (is_new_kind or budget.is_curious())
            if done % stride == 0 and (stops or not has_time()):
                break
            done += 1
        else:
            if done == turns and wanted is _NOTHING:
                return done
            done = max(done - 1, 0)
        if wanted is _NOTHING and not has_time():
            return done + 1
        self._next = item if wanted is _NOTHING else self._in_place_of(item, wanted)
        return done
