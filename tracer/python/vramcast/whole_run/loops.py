"""When one run of a loop is moved on, and how far."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Protocol

from vramcast.whole_run import loaders, tables
from vramcast.whole_run.budget import Budget
from vramcast.whole_run.calendar import Calendar
from vramcast.whole_run.counters import Counters, Known
from vramcast.whole_run.frames import SourceLoop
from vramcast.whole_run.pace import Mark, Pace
from vramcast.whole_run.rhythm import Rhythm
from vramcast.whole_run.turns import Items
from vramcast.whole_run.watching import Watch, answers

# In operators.
_WORTH_PASSING = 3_000
_WORTH_RUNNING = 60_000  # of rounds that differ, since that is exact
_CURIOSITY = 150_000  # after the last new size, where sizes are drawn

_FOR_TABLES = 1 / 16  # of the time that is left
_CURIOUS_ROUNDS = 64
_LANDINGS = 8  # at the least, along a loop, for schedules that ask nothing of a counter
_MOST_TURNS = 4_000_000  # of a loop whose end cannot be told
_SMALL_PILE = 16 << 20
_RISES_FOLLOWED = 3  # to the next, in any run of a loop
_HOPELESS_PILE = 512 << 30
_MOST_TENSORS = 50_000  # that are added to piles at once


class Guide(Protocol):
    """What a loop needs of the tour."""

    budget: Budget
    beats: int
    has_optimizer: Callable[[], bool]

    def mark(self) -> Mark:
        """Where the run stands."""

    def may_pass_over(self) -> bool:
        """Whether any loop may be moved now."""

    def passed_over(self, steps: int, piled_seen: int, piled_unseen: int) -> None:
        """One has been."""

    def stop(self, unseen: str | None) -> None:
        """Ends the run."""


class Site:
    """A loop in the source, and what all its runs have shown."""

    def __init__(self, frame: FrameType, loop: SourceLoop) -> None:
        code = frame.f_code
        self.name = f"{os.path.basename(code.co_filename)}:{loop.line}"
        self.has_exit = loop.has_exit
        self.reads_clock = not {"time", "monotonic", "perf_counter", "now"}.isdisjoint(
            code.co_names
        )
        self.known = Known()
        self.runs = 0
        self.turns = self.steps = 0  # of its latest run
        self.last_total: int | None = None
        self.is_within_step = False  # it adds up the gradients of one step
        self.has_drawn = False
        self.new_sizes = 0  # rounds that had some, and that no data explains
        self.curious_from = (0, 0)  # the work, and its rounds that were run
        self.rounds_run = 0
        self.was_passed_over = False
        self.rhythm = Rhythm()
        self.piled_bytes = 0  # in rounds that were passed over, and not in the trace
        self.seen = self.unseen = 0  # where sizes vary
        self.top: list[int] = []

    def begin_run(self) -> None:
        """Its last one has ended."""
        if self.runs:
            self.last_total = self.turns
            self.is_within_step = self.steps <= 1 < self.turns
        if self.rhythm.rises:
            answers.changes.clear()  # to see whether it still keeps more
        self.rhythm.begin_run()
        self.runs += 1
        self.turns = self.steps = 0


class Loop:
    """It is told of each turn, at the same place in it. `items` is None for a `while`."""

    def __init__(self, site: Site, guide: Guide, items: Items | None) -> None:
        site.begin_run()
        self.site, self.items = site, items
        self.turn = 0
        self.pace = Pace(guide.mark(), site.rhythm.bytes)
        self.watch: Watch | None = None
        self.holds_beats = False  # its iterator runs the model
        self._guide = guide
        self._calendar = Calendar(has_iterator=items is not None)
        self._counters: Counters | None = None
        self._first_step = self.pace.mark.steps
        self._round_began = self._landed = 0  # a turn, and a round
        self._total: int | None = None
        self._positions: dict[loaders.Feed, int] = {}
        self._taken: dict[loaders.Feed, int] = {}  # batches, in the last round
        self._steady_from: int | None = None  # a round
        self._piled_bytes = 0
        self._has_read_tables = False

    def __del__(self) -> None:
        self._calendar.end_watch()

    @property
    def stride(self) -> int:
        """The turns in a round."""
        return self._calendar.stride

    def begin_turn(self, frame: FrameType) -> int:
        """Returns how many turns were passed over before it."""
        self.turn += 1
        mark, before, site = self._guide.mark(), self.pace.mark, self.site
        site.turns, site.steps = self.turn, mark.steps - self._first_step
        has_gradients = mark.backward_passes != before.backward_passes
        is_mid_step = mark.steps == before.steps and has_gradients and not site.is_within_step
        if is_mid_step and self._guide.has_optimizer():
            return 0
        self._calendar.stride = self.turn - self._round_began
        self.pace.end_round(mark, self.stride)
        site.rounds_run += 1
        self._follow_piles()
        passed = self._consider(frame) if self._is_worth_following() else 0
        self._round_began = self.turn
        if self._counters is not None:
            self.watch = self._calendar.begin_watch(self.turn)
            self._counters.watch(frame, self.watch)
        return passed

    def _follow_piles(self) -> None:
        rhythm, pace = self.site.rhythm, self.pace
        rhythm.end_round(self.turn, pace.rise)
        if pace.rise and rhythm.rises <= _RISES_FOLLOWED:
            answers.changes.clear()
        self._add_unseen_pile(pace.carried)

    def _add_unseen_pile(self, count: int) -> None:
        self._piled_bytes += count
        needed = self._piled_bytes * (2 if self.pace.is_joined else 1)
        self.site.piled_bytes = max(self.site.piled_bytes, needed)

    def _rounds_left(self) -> int | None:
        left = self.items.left() if self.items else None
        if self.items and left is not None and self.turn + left > (self._total or math.inf) + 2:
            self.items.trusts_generators = False  # one has begun anew
            left = self.items.left()
        self._total = None if left is None else self.turn + left
        return None if left is None else left // self.stride

    def _is_worth_following(self) -> bool:
        if self._counters is not None:
            return True
        if self.holds_beats or not self._guide.may_pass_over():
            return False
        left = self._rounds_left()
        rounds = self.pace.rounds if left is None else left - 4
        return rounds * max(self.pace.work, 20) >= _WORTH_PASSING

    def _consider(self, frame: FrameType) -> int:
        site, pace, budget = self.site, self.pace, self._guide.budget
        left = self._rounds_left()
        if self._counters is None:
            self._counters = Counters(site.known, most_resets=3 if self.items else 64)
        elif pace.has_new_lines and self._counters.are_known:
            self._counters.look_again()
        self._counters.read(frame)
        feeds = self._feeds_taken_from()
        self._follow_sizes(feeds, self._counters)
        if not self._guide.may_pass_over() or self._is_piling_up(left):
            return 0
        if not pace.is_epochs:
            is_short = left is not None and left * pace.work < _WORTH_RUNNING
            differs = pace.is_uneven and pace.rounds > 2 and self._steady_from is None
            if is_short and differs and site.runs == 1 and budget.is_curious():
                return 0
            self._make_steady(feeds)
        if any(one.owes_batches for one in feeds) or self._must_wait(self._counters):
            return 0
        rounds = self._rounds_to_pass(frame, left, self._counters)
        return self._pass_over(frame, rounds, self._counters) if rounds > 0 else 0

    def _feeds_taken_from(self) -> list[loaders.Feed]:
        before, self._positions = self._positions, loaders.positions()
        self._taken = {
            feed: position - before[feed]
            for feed, position in self._positions.items()
            if position > before.get(feed, position) and feed.left != 0
        }
        return list(self._taken)

    def _look_through_streams(self, rounds: int) -> int:
        """Those that the loop's body takes from. Returns how many rounds they let pass."""
        for feed, count in self._taken.items():
            if not feed.can_be_indexed and not (self.items and feed.key in self.items.feeds):
                rounds = feed.look_through(rounds * count, self._guide.budget) // count
                self._positions[feed] = feed.position
        return rounds

    def _make_steady(self, feeds: list[loaders.Feed]) -> None:
        for feed in feeds:
            feed.make_steady(self._guide.budget)
        if self.items:
            self.items.make_steady()
        if self._steady_from is None or any(one.owes_batches for one in feeds):
            self._steady_from = self.pace.rounds + 2

    def _follow_sizes(self, feeds: list[loaders.Feed], counters: Counters) -> None:
        site, pace = self.site, self.pace
        is_steady = self._steady_from is not None and pace.rounds > self._steady_from
        is_explained = not pace.is_epochs and (not is_steady or pace.has_risen)
        is_new = pace.has_new_sizes and not is_explained and pace.rounds > 1
        first_draw = counters.has_drawn and not site.has_drawn and (is_steady or not feeds)
        site.new_sizes += is_new
        site.has_drawn |= first_draw
        if is_new or first_draw:
            site.curious_from = (pace.mark.work, site.rounds_run)
        if (is_new or pace.has_risen) and self._guide.budget.is_curious():
            answers.changes.clear()

    def _is_piling_up(self, left: int | None) -> bool:
        """Such a loop is run, since it may let go of the pile at any size."""
        pace = self.pace
        if pace.mark.live_bytes > _HOPELESS_PILE and pace.growth:
            self._guide.stop(f"the rest of the loop at {self.site.name}, whose memory piles up")
        is_small = pace.growth * (left or _MOST_TURNS // 400) < _SMALL_PILE or pace.growth <= 4096
        if pace.rise and not pace.growth:
            return True  # the next round tells whether it is so of every one
        return not is_small and self._guide.budget.can_wait()

    def _is_curious(self) -> bool:
        site = self.site
        if not (site.has_drawn or site.new_sizes > 1) or not self._guide.budget.is_curious():
            return False
        work, rounds = site.curious_from
        is_early = not self.pace.is_epochs and site.rounds_run - rounds < _CURIOUS_ROUNDS
        return is_early or self.pace.mark.work - work < _CURIOSITY

    def _must_wait(self, counters: Counters) -> bool:
        pace = self.pace
        since_landing = pace.rounds - self._landed
        if not counters.are_known or not pace.is_regular or self.watch is None:
            return True
        if self.items is None and since_landing < 2:
            return True  # its turns begin in the middle, so one may have been decided before
        if pace.quiet < (1 if pace.is_epochs else min(2, since_landing)):
            return self._guide.budget.is_curious() or since_landing < 3
        is_irregular = (
            counters.has_drawn or pace.is_epochs or (pace.is_uneven and since_landing > 2)
        )
        return is_irregular and self._is_curious()

    def _rounds_to_pass(self, frame: FrameType, left: int | None, counters: Counters) -> int:
        site, pace, calendar = self.site, self.pace, self._calendar
        is_curious = self._guide.budget.is_curious()
        most_changes = math.inf if self._is_curious() else 4 if is_curious else 2
        calendar.answer_questions(self.turn, self._total or site.last_total, most_changes)
        end = self._total or calendar.last_threshold()
        if end and not self._has_read_tables:
            self._read_tables(frame, end, counters)
        limits: list[int] = []
        if (turn := calendar.next_turn(self.turn)) is not None:
            limits.append((turn - self.turn) // self.stride)
        last_rounds = 1 if pace.is_epochs or (site.runs > 1 and not is_curious) else 2
        streams = None if pace.is_epochs else counters.rounds_in_streams(frame)
        limits += [one - last_rounds for one in (left, streams) if one is not None]
        if end is None and streams is None:
            limits += self._without_end(has_appointment=bool(limits))
        if end is not None and site.runs == 1 and pace.steps and is_curious:
            landings = _LANDINGS // 4 if pace.is_epochs else _LANDINGS
            limits.append(max(end // self.stride // landings, _LANDINGS))
        if pace.growth > 4096:
            limits.append(self.turn // self.stride)  # it may be a queue, which is about to be full
        return min(limits)

    def _read_tables(self, frame: FrameType, end: int, counters: Counters) -> None:
        self._has_read_tables = True
        for rounds in counters.rounds_to_round_counts(frame, (end - self.turn) // self.stride):
            self._calendar.add(self.turn - 1 + rounds * self.stride)
        if self.site.was_passed_over:
            return
        takes_data = not self.pace.is_epochs and not self._taken
        has_time = self._guide.budget.until(_FOR_TABLES)
        steps = None if takes_data else max(self.pace.steps, 1)
        for turn in tables.turns_to_run(counters.tables(frame), end, steps, has_time):
            self._calendar.add(turn)

    def _without_end(self, *, has_appointment: bool) -> list[int]:
        """Nothing tells where it ends. It may be by its iterator, by a value or by the clock."""
        is_endless = not self.site.has_exit and (self.items is None or self.items.is_endless)
        if self.pace.steps and not has_appointment and (is_endless or self.turn > _MOST_TURNS):
            self._guide.stop(None if is_endless else f"the end of the loop at {self.site.name}")
        if self.items is None or self.turn > _MOST_TURNS:
            return [] if has_appointment else [0]
        return [max(4 * self.turn // self.stride, 256)]

    def _kept_in(self, rounds: int) -> int:
        kept = self.site.rhythm.kept_in(self.turn, rounds * self.stride)
        if self.pace.growth or kept is None:
            return self.pace.growth_over(rounds, self.turn // self.stride)
        return kept

    def _pass_over(self, frame: FrameType, rounds: int, counters: Counters) -> int:
        site, pace, guide = self.site, self.pace, self._guide
        piled = counters.piled(frame) if pace.growth > 4096 else []
        allocates = bool(piled) and 0.8 < sum(piled) / pace.growth < 1.25
        allocates &= pace.growth * rounds < _HOPELESS_PILE
        if allocates:
            rounds = min(rounds, max(_MOST_TENSORS // len(piled), 1))
        turns = self._look_through_streams(rounds) * self.stride
        if self.items is not None and turns > 0:
            has_end = self._calendar.last_threshold() is not None and site.has_exit
            turns = self.items.pass_over(turns, self.stride, guide.budget, has_end=has_end)
            if self.items.unseen:
                site.seen, site.unseen, site.top = (
                    self.items.seen,
                    self.items.unseen,
                    self.items.top,
                )
        if turns == 0:
            return 0
        rounds = turns // self.stride
        counters.move(frame, rounds, self.watch, allocates=allocates)
        unseen = 0 if allocates else self._kept_in(rounds)
        self._add_unseen_pile(unseen)
        is_open_ended = pace.top[0] > 1.01 * pace.top[1]  # and not one of a few sizes, or a limit
        if site.new_sizes > 2 and pace.is_uneven and is_open_ended and not pace.growth:
            if not site.top:
                site.seen, site.top = pace.rounds, pace.top[: max(pace.rounds // 2, 2)]
            site.unseen += rounds
        site.was_passed_over = True
        guide.passed_over(rounds * pace.steps, pace.piled if unseen else 0, unseen)
        if unseen:
            pace.piled = 0
        self.turn += turns
        self._landed = pace.rounds
        self._positions = loaders.positions()
        pace.mark = guide.mark()
        return turns


class Turns:
    """Takes the place of a `for` loop's iterator, on its frame's stack."""

    def __init__(self, iterator: Iterator[Any], site: Site, guide: Guide) -> None:
        self._items = Items(iterator, lambda: guide.mark().work)
        self._guide = guide
        self.loop = Loop(site, guide, self._items)

    def __iter__(self) -> Turns:
        return self

    def __next__(self) -> Any:
        loop = self.loop
        passed = loop.begin_turn(sys._getframe(1))
        before = self._guide.beats
        item = self._items.take(loop.watch, loop.stride, passed)
        loop.holds_beats |= self._guide.beats != before
        return item
