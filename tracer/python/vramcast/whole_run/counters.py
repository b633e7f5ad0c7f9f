"""Finds what moves alike in each round of a loop, among all that its frames reach, and moves it.

A counter is known by its path from the frame, and nothing here refers to the program's objects,
which would keep their tensors alive.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import random
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CellType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

import torch

from vramcast.source_files import is_installed, is_plumbing
from vramcast.whole_run import loaders, piles, tables, tallies
from vramcast.whole_run.frames import Slots
from vramcast.whole_run.watching import NUMBERS, Watch, plain, term_of, watched

Path = tuple[Hashable, ...]

_MOST_OBJECTS = 4000
_DEEPEST = 9
_MOST_ITEMS = 32  # of a list that is looked into; a dict may have 16 times as many
_MOST_REPEATED = 5_000_000  # items that are added to a list at once
_ATTRIBUTES = "vramcast: its attributes"  # of a dict that has some
# The last two are tqdm's, and follow the clock.
_SKIPPED = frozenset(("param_groups", "_parameters", "__builtins__", "last_print_n", "miniters"))
_PLAIN_PACKAGES = frozenset(("argparse", "types", "collections", "__main__"))
SIZED_ITERATORS = frozenset(map(type, (iter(range(0)), iter(range(2**64)), iter([]), iter(()))))


class _Cell:
    def __init__(self, cell: CellType) -> None:
        self._cell = cell

    def __len__(self) -> int:
        return int(self._cell != CellType())

    def __getitem__(self, _: int) -> Any:
        return self._cell.cell_contents

    def __setitem__(self, _: int, value: Any) -> None:
        self._cell.cell_contents = value


@functools.cache
def _is_open(kind: type) -> bool:
    """The insides of Python's and PyTorch's own classes, such as queues, must be left alone."""
    home = str(getattr(kind, "__module__", ""))
    package = home.partition(".")[0]
    if package in ("torch", "numpy", "vramcast"):
        return home.startswith(("torch.optim", "torch.nn.modules.container", "torch.nn.parallel"))
    is_own = package in _PLAIN_PACKAGES or package not in sys.stdlib_module_names
    is_opaque = issubclass(
        kind, type | torch.Tensor | torch.utils.data.dataloader._BaseDataLoaderIter
    )
    return is_own and not is_opaque and bool(kind.__dictoffset__)


def _members(value: Any) -> Any:
    """A dict, a sequence or None, without running any code of the value's own."""
    kind: Any = type(value)
    if issubclass(kind, dict | list | tuple | Slots):
        return value
    if kind is CellType:
        return _Cell(value)
    if kind is GeneratorType:
        is_waiting = value.gi_frame is not None and not value.gi_running
        return Slots(value.gi_frame) if is_waiting else None
    if kind is FunctionType:
        return None if is_installed(value.__code__.co_filename) else value.__closure__
    if kind is ModuleType:
        return None if is_installed(vars(value).get("__file__") or "<frozen") else vars(value)
    return object.__getattribute__(value, "__dict__") if _is_open(kind) else None


def _items(members: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(members, dict):
        count = len(members)
        is_short = count <= _MOST_ITEMS or isinstance(members, Slots)
        return [(i, members[i]) for i in range(count)] if is_short else ()
    if dict.__len__(members) > 16 * _MOST_ITEMS:
        return ()
    items = [(key, one) for key, one in list(dict.items(members)) if type(key) in (str, int, tuple)]
    has_attributes = type(members) is not dict and _is_open(type(members))
    return [*items, (_ATTRIBUTES, vars(members))] if has_attributes else items


def _member(members: Any, key: Any) -> Any:
    if isinstance(members, dict):
        return vars(members) if key is _ATTRIBUTES else dict.get(members, key)
    return members[key] if type(key) is int and members and key < len(members) else None


def _put(members: Any, key: Any, value: Any) -> None:
    if isinstance(members, dict):
        dict.__setitem__(members, key, value)
    elif not isinstance(members, tuple):
        members[key] = value


def _draw_state(value: Any) -> Hashable | None:
    """Of a generator of random numbers."""
    if type(value) is random.Random:
        return hash(value.getstate())
    is_numpys = type(value).__module__.startswith("numpy.random")
    bits = is_numpys and getattr(value, "bit_generator", getattr(value, "_bit_generator", None))
    if bits:
        state = bits.state["state"]
        return (state["pos"], int(state["key"][0])) if "key" in state else str(state)
    return None


def _measure(value: Any, path: Path) -> float | None:
    """Where it stands, if it is something that can be moved on."""
    kind = type(value)
    if kind in NUMBERS:
        return float(plain(value)) if kind.__name__ == "float" else int(plain(value))
    if kind is list or kind is collections.deque:
        return len(value)
    if kind in SIZED_ITERATORS:
        return -operator.length_hint(value)
    if kind is loaders.Feed:
        return value.position if value.length is not None else None
    if kind is dict and value and type(plain(next(reversed(value)))) is int:
        return len(value)
    if (count := tallies.count_in(value, path)) is not None:
        return count
    is_empty = kind is torch.Tensor and value.is_cuda and not value.is_nested and value.numel() == 0
    return 0 if is_empty else len(value) if _is_pile(value, path) else None


def _roots(frame: FrameType) -> dict[Hashable, Any]:
    numpy = sys.modules.get("numpy.random")
    roots: dict[Hashable, Any] = {
        "feeds": dict(loaders.feeds),
        "generators": (random._inst, numpy and numpy.mtrand._rand),
    }
    caller: FrameType | None = frame
    for depth in itertools.count():
        if caller is None:
            break
        name = caller.f_code.co_filename
        if not is_plumbing(name):
            roots[depth] = Slots(caller)
        if not is_installed(name):
            roots[name] = caller.f_globals
        caller = caller.f_back
    return roots


def _reachable(frame: FrameType) -> Iterator[tuple[Path, Any]]:
    """The nearest first."""
    waiting: collections.deque[tuple[Path, Any]] = collections.deque([((), _roots(frame))])
    seen: dict[int, Any] = {}  # which holds them, so that no id() is used twice
    while waiting and len(seen) < _MOST_OBJECTS:
        path, members = waiting.popleft()
        for key, value in _items(members):
            if value is None or type(value) in (str, bool) or key in _SKIPPED:
                continue
            if type(value) in NUMBERS:
                yield (*path, key), value
            elif id(value) not in seen:
                yield (*path, key), value
                inner = _members(value) if len(path) < _DEEPEST else None
                if inner is not None or type(value) is not torch.Tensor:
                    seen[id(value)] = value
                if inner is not None:
                    waiting.append(((*path, key), inner))


def _find(roots: Any, path: Path) -> tuple[Any, Any]:
    """What is there, and what holds it."""
    value, members = roots, None
    for key in path:
        members = _members(value)
        value = _member(members, key)
    return value, members


class Counter:
    """The readings of one path."""

    def __init__(self, reading: float, change: float | None = None) -> None:
        self.reading = reading
        self.changes = [] if change is None else [change]
        self.resets = self.lapses = 0
        self.is_stream = False

    def read(self, reading: float) -> None:
        """At the end of a round."""
        change, self.reading = reading - self.reading, reading
        if self.changes and change * self.changes[-1] < 0 and abs(change) > abs(self.changes[-1]):
            self.resets += 1
        self.changes = [*self.changes[-4:], change]

    @property
    def slope(self) -> float:
        """For each round; 0 if it has none. A count of tokens, say, rises unevenly."""
        last = self.changes[-2:]
        if not last or math.isclose(last[0], last[-1], rel_tol=1e-6):
            return last[-1] if last else 0
        is_sum = len(self.changes) == 5 and all(type(one) is int for one in self.changes)
        if is_sum and 0 < max(self.changes) <= 4 * min(self.changes):
            return sum(self.changes) // 5
        return 0


class Known:
    """What the runs of one loop in the source have in common."""

    def __init__(self) -> None:
        self.paths: list[Path] | None = None
        self.generators: list[Path] = []
        self.tables: list[Path] = []


class Counters:
    """Of one run of a loop. One that was set back `most_resets` times is no longer moved."""

    def __init__(self, known: Known, most_resets: int) -> None:
        self.has_drawn = False  # in the last round
        self._known = known
        self._most_resets = most_resets
        self._counters: dict[Path, Counter] = {}
        self._scanned: dict[Path, float] | None = None
        self._draws: list[Hashable] = []
        self._rounds_to_wait = 3

    @property
    def are_known(self) -> bool:
        """Whether each slope has held for two rounds."""
        return self._rounds_to_wait <= 0 and self._known.paths is not None

    def look_again(self) -> None:
        """Others may have begun to move."""
        self._known.paths = None

    def read(self, frame: FrameType) -> None:
        """At the end of each round, from the first for which they are wanted."""
        roots = _roots(frame)
        self._rounds_to_wait -= 1
        for path in self._known.paths or ():
            if path not in self._counters:
                self._counters[path] = Counter(math.nan)
                self._rounds_to_wait = 2
        for path, counter in list(self._counters.items()):
            value = _find(roots, path)[0]
            if (reading := _measure(value, path)) is None:
                counter.changes.clear()
                continue
            had_slope = len(counter.changes) > 1 and counter.slope
            counter.is_stream = type(value) in SIZED_ITERATORS or type(value) is loaders.Feed
            if math.isnan(counter.reading):
                counter.reading = reading
                continue
            counter.read(reading)
            counter.lapses += bool(had_slope and not counter.slope)
            if had_slope and not counter.slope and counter.lapses <= self._limit(counter):
                self._rounds_to_wait = max(self._rounds_to_wait, 2)
        if self._known.paths is None:
            self._scan(frame)
        draws = [_draw_state(_find(roots, path)[0]) for path in self._known.generators]
        self.has_drawn = len(draws) == len(self._draws) and draws != self._draws
        self._draws = draws

    def _limit(self, counter: Counter) -> int:
        return 3 if counter.is_stream else self._most_resets

    def _scan(self, frame: FrameType) -> None:
        now, known = {}, self._known
        known.generators, known.tables = [], []
        for path, value in _reachable(frame):
            if (reading := _measure(value, path)) is not None:
                now[path] = reading
            elif _draw_state(value) is not None:
                known.generators.append(path)
            if tables.is_table(value):
                known.tables.append(path)
        before, self._scanned = self._scanned, now
        if before is None:
            return
        for path, reading in now.items():
            if before.get(path, reading) != reading and path not in self._counters:
                self._counters[path] = Counter(reading, reading - before[path])
                self._rounds_to_wait = max(self._rounds_to_wait, 1)
        known.paths, self._scanned = list(self._counters), None

    def _moving(self, frame: FrameType) -> Iterator[tuple[Path, Counter, Any, Any]]:
        """Each with its value, and what holds that."""
        roots = _roots(frame)
        for path, counter in self._counters.items():
            if counter.slope and counter.resets < self._limit(counter):
                yield path, counter, *_find(roots, path)

    def watch(self, frame: FrameType, watch: Watch) -> None:
        """For the round that begins."""
        for path, counter, value, holder in self._moving(frame):
            if type(value) in NUMBERS:
                _put(holder, path[-1], watched(value, watch, counter.slope))

    def tables(self, frame: FrameType) -> list[Any]:
        """Those that do not grow."""
        roots = _roots(frame)
        found = (_find(roots, path)[0] for path in self._known.tables if path not in self._counters)
        return list(filter(tables.is_table, found))

    def rounds_to_round_counts(self, frame: FrameType, left: int) -> list[int]:
        """Until each count that cannot be watched is at its roundest."""
        return [
            rounds
            for path, counter, value, _ in self._moving(frame)
            if tallies.count_in(value, path) is not None
            and tallies.may_be_asked(value, path, frame)
            for rounds in tallies.rounds_to_roundest(counter.reading, counter.slope, left)
        ]

    def rounds_in_streams(self, frame: FrameType) -> int | None:
        """Until the first of the loaders and iterators that the loop takes from has run out."""
        rounds = [
            ((value.left or 0) if type(value) is loaders.Feed else -counter.reading)
            // counter.slope
            for _, counter, value, _ in self._moving(frame)
            if counter.is_stream and counter.slope > 0 and value is not None
        ]
        return int(min(rounds)) if rounds else None

    def piled(self, frame: FrameType) -> list[int]:
        """The bytes of each tensor that a round adds to one of them."""
        sizes = []
        for path, counter, value, _ in self._moving(frame):
            if isinstance(value, list | collections.deque) and counter.slope > 0:
                sizes += piles.tensors_in_round(value, int(counter.slope))
            elif _is_pile(value, path) and counter.slope > 0:
                sizes.append(value.nbytes // len(value) * int(counter.slope))
        return sizes

    def move(self, frame: FrameType, rounds: int, watch: Watch | None, *, allocates: bool) -> None:
        """All but those that moving the loop's own iterator has changed."""
        moved = set()  # two paths may lead to one place
        for path, counter, value, holder in list(self._moving(frame)):
            place = id(value) if type(value) not in NUMBERS else (id(holder), path[-1])
            if _measure(value, path) == counter.reading and place not in moved:
                moved.add(place)
                put = functools.partial(_put, holder, path[-1])
                _move(value, path, put, counter.slope, rounds, watch, allocates)
        roots = _roots(frame)
        for path, counter in self._counters.items():
            reading = _measure(_find(roots, path)[0], path)
            counter.reading = math.nan if reading is None else reading
        self._scanned = None
        self._draws = [_draw_state(_find(roots, path)[0]) for path in self._known.generators]


def _is_pile(value: Any, path: Path) -> bool:
    if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_nested:
        return False
    is_rows = value.is_cuda and value.dim() > 0 and len(value) > 0
    return is_rows and tallies.count_in(value, path) is None


def _move(
    value: Any,
    path: Path,
    put: Callable[[Any], None],
    slope: float,
    rounds: int,
    watch: Watch | None,
    allocates: bool,
) -> None:
    count = int(slope * rounds)
    if type(value) in NUMBERS:
        # A place in a ring, say, is computed as the program would have.
        term = term_of(value)
        is_derived = watch is not None and watch in term.watches and term.periods
        put(term.at(watch, rounds) if watch and is_derived else value + slope * rounds)
    elif count <= 0:
        return
    elif isinstance(value, list | collections.deque):
        most = max(_MOST_REPEATED // int(slope), 1)
        piles.extend(value, int(slope), min(rounds, most), allocates=allocates)
    elif type(value) is loaders.Feed:
        value.pass_over(count)
    elif type(value) in SIZED_ITERATORS:
        collections.deque(itertools.islice(value, count), maxlen=0)
    elif type(value) is dict:
        piles.extend_keys(value, int(slope), min(count, _MOST_REPEATED))
    elif tallies.count_in(value, path) is not None:
        tallies.add(value, count)
    elif allocates:
        put(piles.lengthened(value, count))
