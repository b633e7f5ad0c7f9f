"""The turns of one loop that must be run, because a question of the program gets a new answer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable

import torch

from vramcast.whole_run.watching import Question, Term, Watch, answers, is_threshold

_AT_ONCE = 8192  # rounds that are tried
_LONGEST_PERIOD = 1 << 20  # that is searched whole


@functools.cache
def _steps() -> torch.Tensor:
    return torch.arange(1, _AT_ONCE + 1, dtype=torch.float64, device="cpu")


def _first(differs: torch.Tensor) -> int | None:
    first = int(differs.byte().argmax())
    return first if differs[first] else None


def _rounds_until_crossed(term: Term, watch: Watch) -> int | None:
    """By the side that it is on, since an equality holds too briefly to be sampled."""
    left, right = term.operands
    side = (left.value > right.value) - (left.value < right.value)
    if side == 0 and term.function not in (operator.le, operator.gt):
        return None

    def first_among(start: int, step: int) -> int | None:
        rounds = start + step * _steps()
        found = _first((left.at(watch, rounds) - right.at(watch, rounds)).sign() != side)
        if found is None or step == 1:
            return None if found is None else start + found + 1
        return first_among(start + found * step, step // _AT_ONCE)

    return first_among(0, 1) or first_among(0, _AT_ONCE)


def _rounds_until_change(term: Term, watch: Watch) -> int | None:
    """Or, for a very long period, until it is time to look again."""
    if is_threshold(term):
        return _rounds_until_crossed(term, watch)
    now, period = term.at(watch, _steps()[:1] - 1), max(term.periods, default=_LONGEST_PERIOD // 8)
    for start in range(0, int(min(period + 1, _LONGEST_PERIOD)), _AT_ONCE):
        if (found := _first(term.at(watch, start + _steps()) != now)) is not None:
            return start + found + 1
    return _LONGEST_PERIOD if period > _LONGEST_PERIOD else None


class Calendar:
    """Turns are counted from the loop's first, which is 0."""

    def __init__(self, *, has_iterator: bool) -> None:
        self.stride = 1  # turns in a round
        self._questions: dict[Hashable, Question] = {}
        self._thresholds: set[int] = set()
        self._others: set[int] = set()
        self._unpassed: set[int] = set()  # just after thresholds that no run of the loop has passed
        self._watch: Watch | None = None
        self._has_iterator = has_iterator
        self._turns: dict[Hashable, set[int]] = {}  # at which each threshold has been due

    def begin_watch(self, turn: int) -> Watch:
        """For the round that begins there."""
        self.end_watch()
        self._watch = Watch(turn, self._questions, self)
        return self._watch

    def end_watch(self) -> Watch | None:
        """Returns the one that was open."""
        watch, self._watch = self._watch, None
        if watch is not None:
            watch.is_open = False
        return watch

    def add(self, turn: int) -> None:
        """A turn that must be run."""
        self._others.add(turn)

    def answer_questions(self, now: int, total: int | None, most_changes: float) -> None:
        """A question that comes round again is dropped once its answer has changed so often.

        What falls after the loop's `total` turns goes to the loops around it.
        """
        # Behind `step % 100 == 0 and step > 5000` lies a period that must be visited again.
        if any(turn <= now for turn in self._unpassed):
            self._unpassed = {turn for turn in self._unpassed if turn > now}
            answers.changes.clear()
        with torch._C.DisableTorchFunction():
            for key, term, watch in self._questions.values():
                if not is_threshold(term) and answers.changes.get(key, 0) >= most_changes:
                    continue
                if (rounds := _rounds_until_change(term, watch)) is None:
                    continue
                turn = watch.turn + rounds * self.stride
                if is_threshold(term) and self._has_iterator:
                    # `step - last >= 500` comes round again too. A `while` may end by such a one.
                    due = self._turns.setdefault(key, set())
                    if sum(one < now for one in due) >= 2 * most_changes:
                        continue
                    due.add(turn)
                (self._thresholds if is_threshold(term) else self._others).add(turn)
                if is_threshold(term) and not answers.has_passed(key):
                    self._unpassed.add(turn + self.stride)
                if total and turn >= total:
                    self._hand_on(term, turn // total)
        self._questions.clear()

    def _hand_on(self, term: Term, runs: int) -> None:
        """To the loops around this one, so many of its runs from now."""
        for watch in term.watches:
            if watch.is_open and isinstance(watch.owner, Calendar) and watch.owner is not self:
                watch.owner.add(watch.turn + runs * watch.owner.stride)

    def next_turn(self, now: int) -> int | None:
        """The first from `now` on."""
        self._thresholds = {turn for turn in self._thresholds if turn >= now}
        self._others = {turn for turn in self._others if turn >= now}
        return min(self._thresholds | self._others, default=None)

    def last_threshold(self) -> int | None:
        """Where a loop with no length may end."""
        return max(self._thresholds, default=None)
