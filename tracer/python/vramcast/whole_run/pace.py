"""What the rounds of a loop have shown: whether they repeat, vary or pile memory up."""

from __future__ import annotations

import heapq
from typing import NamedTuple

from vramcast.whole_run.survey import TAIL

_NOTABLE_RISE = 1 << 20  # bytes
_COSTLY_ROUND = 3  # steps: more make it an epoch


class Mark(NamedTuple):
    """Where the run stands. All but the two of live memory only ever rise."""

    work: int = 0  # operators
    steps: int = 0  # with those that were passed over
    backward_passes: int = 0
    lines: int = 0  # that have used the GPU
    patterns: int = 0  # different amounts that a beat has taken
    records: int = 0  # times that the peak has risen
    signature: int = 0  # the sum of a hash of each request
    live_bytes: int = 0
    live_count: int = 0
    # Of the piles that could not be lengthened: the bytes that were there, and those that were not.
    piled_seen: int = 0
    piled_unseen: int = 0


def _is_near(rise: int, other: int) -> bool:
    return abs(rise - other) <= rise // 8


class Pace:
    """Of one run of a loop."""

    def __init__(self, mark: Mark, earlier_rise: int) -> None:
        self.mark = mark  # at the end of the last round
        self.rounds = 0
        self.work = self.steps = 0  # in the last round
        self.quiet = 0  # rounds since one did something new
        self.is_regular = False  # the last two rounds had as many turns and steps
        self.is_uneven = False  # they made other requests
        self.has_new_lines = self.has_new_sizes = self.has_risen = False
        self.peak = 0  # in the round that is under way
        self.top: list[int] = []  # the most that rounds took, beyond what they left
        self.carried = 0  # of the last round's rise, what the loops within it passed over
        self.piled = 0  # the rises that were really there, until it is reported
        self.is_joined = False  # its pile is one tensor, which is copied to grow
        self._turns = self._signature = 0
        self._most_count = self._most_bytes = self._last_rise = 0
        self._last_high = earlier_rise  # the latest rise that took more than ever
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
        seen = mark.live_bytes - before.live_bytes
        # An inner loop's pile has outlived the round if the part of it that was there has.
        has_outlived = self.rounds > 1 and 2 * seen > mark.piled_seen - before.piled_seen
        self.carried = mark.piled_unseen - before.piled_unseen if has_outlived else 0
        rise = seen + self.carried
        # One batch's results may be larger than the last's. A pile has more, or grows evenly.
        is_more, is_high = mark.live_count > self._most_count, mark.live_bytes > self._most_bytes
        is_even = _is_near(rise, self._last_rise) or (is_high and _is_near(rise, self._last_high))
        piles = rise > 0 and self.rounds > 1 and not self.has_new_lines and (is_more or is_even)
        piles |= rise > 0 and len(self._rises) > 2 and all(self._rises)
        self._last_rise = rise
        if is_high and self.rounds > 1:
            self._last_high = rise
        self._most_count = max(self._most_count, mark.live_count)
        self._most_bytes = max(self._most_bytes, mark.live_bytes)
        if piles:
            self.piled, self.is_joined = self.piled + seen, not is_more
        self._rises = [*self._rises[-2:], rise if piles else 0]
        self.has_risen = piles and rise >= _NOTABLE_RISE
        if self._rises[-3:-2] == [0] and self._rises[-2] and not piles:  # one rise, by itself
            self._risen += self._rises[-2]
            self._rounds_with_rise += 1

    @property
    def rise(self) -> int:
        """What the last round added to a pile."""
        return self._rises[-1]

    @property
    def growth(self) -> int:
        """The bytes that stay alive after each round, if that is so of every one."""
        return max(self._rises[-2:]) if len(self._rises) > 1 and all(self._rises[-2:]) else 0

    def growth_over(self, rounds: int, rounds_so_far: int) -> int:
        """In that many further rounds, also where it is only now and then."""
        if self.growth or self._rounds_with_rise < 3:
            return self.growth * rounds
        return self._risen * rounds // max(rounds_so_far, 1)
