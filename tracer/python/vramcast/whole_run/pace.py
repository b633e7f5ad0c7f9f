"""What the rounds of a loop have shown: whether they repeat, vary or pile memory up."""

from __future__ import annotations

import heapq
from typing import NamedTuple

from vramcast.whole_run.survey import TAIL

_NOTABLE_RISE = 1 << 20  # bytes
_COSTLY_ROUND = 3  # steps: more make it an epoch


class Mark(NamedTuple):
    """Where the run stands. All but the last two only ever rise."""

    work: int = 0  # operators
    steps: int = 0  # with those that were passed over
    backward_passes: int = 0
    lines: int = 0  # that have used the GPU
    patterns: int = 0  # different amounts that a beat has taken
    records: int = 0  # times that the peak has risen
    signature: int = 0  # the sum of a hash of each request
    live_bytes: int = 0
    live_count: int = 0


class Pace:
    """Of one run of a loop."""

    def __init__(self, mark: Mark) -> None:
        self.mark = mark  # at the end of the last round
        self.rounds = 0
        self.work = self.steps = 0  # in the last round
        self.quiet = 0  # rounds since one did something new
        self.is_regular = False  # the last two rounds had as many turns and steps
        self.is_uneven = False  # they made other requests
        self.has_new_lines = self.has_new_sizes = self.has_risen = False
        self.peak = 0  # in the round that is under way
        self.top: list[int] = []  # the most that rounds took, beyond what they left
        self._turns = self._signature = 0
        self._highest = mark
        self._rises: list[int] = []  # in the last rounds; 0 for none
        self._risen = self._rounds_with_rise = 0

    @property
    def is_epochs(self) -> bool:
        """Whether each round holds a loop of steps."""
        return self.steps > _COSTLY_ROUND

    def end_round(self, mark: Mark, turns: int) -> None:
        """`turns` is how many it had."""
        before, self.mark = self.mark, mark
        self.rounds += 1
        steps, signature = mark.steps - before.steps, (mark.signature - before.signature) % 2**64
        self.is_regular = (turns, steps) == (self._turns, self.steps)
        self.is_uneven = signature != self._signature
        self.work, self.steps = mark.work - before.work, steps
        self._turns, self._signature = turns, signature
        self.has_new_lines = mark.lines != before.lines
        is_new = mark.records != before.records or (
            not self.is_epochs and mark.patterns != before.patterns
        )
        self.has_new_sizes = is_new and not self.has_new_lines
        self._follow_live_memory(before, mark)
        is_quiet = not (is_new or self.has_new_lines or self.has_risen)
        self.quiet = self.quiet + 1 if is_quiet else 0
        self.top = heapq.nlargest(TAIL, [*self.top, max(self.peak - mark.live_bytes, 1)])
        self.peak = 0

    def _follow_live_memory(self, before: Mark, mark: Mark) -> None:
        rise = mark.live_bytes - before.live_bytes
        # One batch's results may be larger than the last's. A pile has more, or grows evenly.
        is_more = mark.live_count > self._highest.live_count
        is_even = bool(self._rises) and abs(rise - self._last_rise) <= rise // 8
        piles = rise > 0 and self.rounds > 1 and not self.has_new_lines and (is_more or is_even)
        piles |= rise > 0 and len(self._rises) > 2 and all(self._rises)
        self._last_rise: int = rise
        self._rises = [*self._rises[-2:], rise if piles else 0]
        self.has_risen = piles and rise >= _NOTABLE_RISE
        if self._rises[-3:-2] == [0] and self._rises[-2] and not piles:  # one rise, by itself
            self._risen += self._rises[-2]
            self._rounds_with_rise += 1
        if is_more:
            self._highest = mark

    @property
    def growth(self) -> int:
        """The bytes that stay alive after each round, if that is so of every one."""
        return max(self._rises[-2:]) if len(self._rises) > 1 and all(self._rises[-2:]) else 0

    def growth_over(self, rounds: int, rounds_so_far: int) -> int:
        """In that many further rounds, also where it is only now and then."""
        if self.growth or self._rounds_with_rise < 3:
            return self.growth * rounds
        return self._risen * rounds // max(rounds_so_far, 1)
