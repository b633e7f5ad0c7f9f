"""The turns of one loop that must be run, because a question of the program gets a new answer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable

import torch

from vramcast.whole_run.watching import Question, Term, Watch, answers, is_threshold

_NEAR = 16_384  # rounds, each of which is tried; further ones are sampled


@functools.cache
def _rounds_ahead() -> torch.Tensor:
    near = torch.arange(1, _NEAR + 1, dtype=torch.float64, device="cpu")
    far = _NEAR * 1.05 ** torch.arange(1, 280, dtype=torch.float64, device="cpu")
    return torch.cat([near, far.floor()])


def _rounds_until_change(term: Term, watch: Watch) -> int | None:
    """Or, if that is far off, until a round before it."""
    ahead = _rounds_ahead()[:_NEAR] if term.periods else _rounds_ahead()
    if is_threshold(term):
        # By the side that it is on, since an equality holds too briefly to be sampled.
        left, right = term.operands
        side = (left.value > right.value) - (left.value < right.value)
        if side == 0 and term.function not in (operator.le, operator.gt):
            return None
        differs = (left.at(watch, ahead) - right.at(watch, ahead)).sign() != side
    else:
        differs = term.at(watch, ahead) != term.at(watch, ahead[:1] - 1)
    first = int(differs.byte().argmax())
    if not differs[first]:
        return _NEAR if max(term.periods, default=0) > _NEAR else None
    return int(ahead[first if first < _NEAR else first - 1])


class Calendar:
    """Turns are counted from the loop's first, which is 0."""

    def __init__(self) -> None:
        self.stride = 1  # turns in a round
        self._questions: dict[Hashable, Question] = {}
        self._thresholds: set[int] = set()
        self._others: set[int] = set()
        self._watch: Watch | None = None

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

    def answer_questions(self, total: int | None, most_changes: float) -> None:
        """A question that comes round again is dropped once its answer has changed so often.

        What falls after the loop's `total` turns goes to the loops around it.
        """
        with torch._C.DisableTorchFunction():
            for key, term, watch in self._questions.values():
                if not is_threshold(term) and answers.changes.get(key, 0) >= most_changes:
                    continue
                if (rounds := _rounds_until_change(term, watch)) is None:
                    continue
                turn = watch.turn + rounds * self.stride
                (self._thresholds if is_threshold(term) else self._others).add(turn)
                for outer in term.watches if total and turn >= total else ():
                    if outer.is_open and isinstance(outer.owner, Calendar) and total:
                        outer.owner.add(outer.turn + turn // total * outer.owner.stride)
        self._questions.clear()

    def next_turn(self, now: int) -> int | None:
        """The first from `now` on."""
        self._thresholds = {turn for turn in self._thresholds if turn >= now}
        self._others = {turn for turn in self._others if turn >= now}
        return min(self._thresholds | self._others, default=None)

    def last_threshold(self) -> int | None:
        """Where a loop with no length may end."""
        return max(self._thresholds, default=None)
