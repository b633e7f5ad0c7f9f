"""Memory that a loop keeps only every so many turns, as where it logs a tensor."""

from __future__ import annotations


class Rhythm:
    """Of a loop in the source. It is learnt from three even rises, and ends with one that fails."""

    def __init__(self) -> None:
        self.rises = 0  # in the run that is under way
        self._turn = self._gap = self.bytes = 0  # of the latest
        self._period = 0  # in turns; 0 for none

    def begin_run(self) -> None:
        """Its last one has ended."""
        if not self.rises:
            self._period = 0
        self.rises = 0

    def end_round(self, turn: int, rise: int) -> None:
        """`rise` is the bytes that it added to a pile."""
        if rise:
            gap = turn - self._turn if self.rises else 0
            if gap == self._gap and not self._period:
                self._period = gap
            self._turn, self._gap, self.bytes = turn, gap, rise
            self.rises += 1
        elif self.rises and self.kept_in(turn - 1, 1):
            self._period = 0

    def kept_in(self, turn: int, turns: int) -> int | None:
        """The bytes, in so many turns from that one on. None if it has no period."""
        if not self._period:
            return None
        since = turn - self._turn
        return ((since + turns) // self._period - since // self._period) * self.bytes
