"""Lets a DataLoader be moved on without loading anything, and has it give its largest batches.

Once a loop is about to be passed over, its loaders are made *steady*: they give each of the largest
batches once, and from then on the largest of all. So whatever happens later meets that batch too.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType, MethodType
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter, _DatasetKind

from vramcast.whole_run.budget import Budget
from vramcast.whole_run.outlines import undrawn
from vramcast.whole_run.streams import Stream
from vramcast.whole_run.survey import Survey, load

_NOTHING: Any = object()
_take: Any = _BaseDataLoaderIter.__next__
_CHECKED = 2  # batches from workers that are held against the survey


def _identity(value: Any) -> Hashable:
    """A framework may wrap its collate function anew for each pass."""
    if isinstance(value, int | float | str):
        return None if isinstance(value, bool) else value
    members = getattr(value, "__dict__", None)
    if not members or isinstance(value, FunctionType | MethodType | functools.partial):
        return id(value)
    plain = (
        _identity(one) if isinstance(one, int | float | str) else id(one)
        for one in members.values()
    )
    return type(value), *plain


class Feed:
    """One pass over a loader. Its iterator owns it."""

    def __init__(self, iterator: Any) -> None:
        self.position = 0
        self.can_be_indexed = iterator._dataset_kind == _DatasetKind.Map
        batch_size = getattr(iterator._index_sampler, "batch_size", None)
        self.key = (id(iterator._dataset), _identity(batch_size), _identity(iterator._collate_fn))
        self.name = type(iterator._dataset).__name__
        self.length: int | None = None
        with contextlib.suppress(TypeError):
            self.length = len(iterator)
        self._iterator = weakref.ref(iterator)
        self._has_passed_over = False
        self._survey: Survey | None = None
        self._steady_count = 0
        self._due: list[Callable[[Any], Any]] = []

    @property
    def left(self) -> int | None:
        """Batches, if the loader has a length."""
        return None if self.length is None else self.length - self.position

    @property
    def owes_batches(self) -> bool:
        """Whether one of the largest has yet to be given."""
        return bool(self._due)

    def pass_over(self, count: int) -> None:
        """As if so many batches had been taken."""
        self.position += count
        self._has_passed_over = True

    def look_through(self, count: int, budget: Budget) -> int:
        """Passes over as many of a stream's batches as it can, and returns how many."""
        stream = streams.setdefault(self.key, (Stream(), self.name))[0]
        iterator = self._iterator()
        done, records = stream.look_through(lambda: _take(iterator), count, budget)
        self._due = [lambda _, batch=one: batch for one in records]  # type: ignore[misc]
        self.pass_over(done)
        return done

    def make_steady(self, budget: Budget) -> None:
        """The first time, or if the data may have changed, this looks through it."""
        if self._survey is not None or not self.can_be_indexed:
            return
        known = surveys.get(self.key, (None,))[0]
        if known is None or known.is_outdated or (known.is_cheap and known.largest.varies):
            known = Survey(self._iterator(), self.left, budget)
            surveys[self.key] = (known, self.name)
        self._survey = known
        self._due = known.largest.batches() if known.largest.varies else []

    def give(self, iterator: Any) -> Any:
        """In place of the iterator's own `__next__`."""
        if self._has_passed_over and self.left is not None and self.left <= 0:
            raise StopIteration
        if _stand_ins is not None and self.can_be_indexed:
            batch = self._stand_in(iterator, _stand_ins)
        elif self._survey is None:
            batch = self._due.pop()(iterator) if self._due else _take(iterator)
        else:
            with undrawn():
                batch = self._steady_batch(iterator, self._survey)
        self.position += 1
        return batch

    def _skip(self, iterator: Any) -> bool:
        """In place of taking a batch. False once only those are left that workers have loaded."""
        self._has_passed_over = True
        return self.left is not None or next(iterator._sampler_iter, _NOTHING) is not _NOTHING

    def _stand_in(self, iterator: Any, known: dict[Any, Any]) -> Any:
        if self.key not in known:
            known[self.key] = _take(iterator)
        elif not self._skip(iterator):
            return _take(iterator)
        return known[self.key]

    def _steady_batch(self, iterator: Any, survey: Survey) -> Any:
        # Workers have their own copy of the data set, which the program cannot change.
        self._steady_count += 1
        largest = survey.largest.batches()
        is_known = iterator._num_workers and self._steady_count > _CHECKED and survey.seen > 0
        own = _NOTHING if is_known and largest and self._skip(iterator) else _take(iterator)
        if own is not _NOTHING and survey.add(own, None):
            survey.is_outdated = survey.seen > 0
            return own
        if self._due:
            return self._due.pop()(iterator)
        if self.left == 1 and survey.last is not None:
            return load(iterator, survey.last) if self._has_passed_over else own
        return (
            largest[0](iterator) if own is _NOTHING or (survey.largest.varies and largest) else own
        )


feeds: weakref.WeakValueDictionary[Hashable, Feed] = weakref.WeakValueDictionary()  # the latest
surveys: dict[Hashable, tuple[Survey, str]] = {}  # each with its data set's name
streams: dict[Hashable, tuple[Stream, str]] = {}
unread: dict[int, str] = {}  # the data sets of the loaders that were built, by id()
_read: set[int] = set()
_stand_ins: dict[Hashable, Any] | None = None


def positions() -> dict[Feed, int]:
    """Of the latest pass over each loader."""
    return {one: one.position for one in feeds.values()}


def feed_of(iterator: Any) -> Feed:
    """Of a DataLoader's iterator."""
    if (feed := vars(iterator).get("_vramcast_feed")) is None:
        feed = iterator._vramcast_feed = Feed(iterator)
        feeds[feed.key] = feed
        _read.add(id(iterator._dataset))
        unread.pop(id(iterator._dataset), None)
    own: Feed = feed
    return own


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    """Meanwhile each loader gives one batch again and again, to whatever wraps it."""
    global _stand_ins
    _stand_ins = {}
    try:
        yield
    finally:
        _stand_ins = None


def install() -> None:
    """Before the program builds a loader."""
    kind: Any = _BaseDataLoaderIter
    loader_kind: Any = DataLoader
    reset = kind._reset
    build, start = loader_kind.__init__, loader_kind._get_iterator

    def reset_feed(iterator: Any, /, *args: Any, **keywords: Any) -> None:
        vars(iterator).pop("_vramcast_feed", None)
        reset(iterator, *args, **keywords)

    @functools.wraps(build)
    def build_and_note(loader: Any, /, *args: Any, **keywords: Any) -> None:
        build(loader, *args, **keywords)
        if id(loader.dataset) not in _read:
            unread[id(loader.dataset)] = type(loader.dataset).__name__

    def start_cheaply(loader: Any) -> Any:
        """An epoch that is passed over needs no workers."""
        if _stand_ins is None or loader.persistent_workers or loader.timeout:
            return start(loader)
        workers, loader.num_workers = loader.num_workers, 0
        try:
            return start(loader)
        finally:
            loader.num_workers = workers

    kind.__next__ = lambda iterator: feed_of(iterator).give(iterator)
    kind._reset = reset_feed
    loader_kind.__init__ = build_and_note
    loader_kind._get_iterator = start_cheaply
