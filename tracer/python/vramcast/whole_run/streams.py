"""Looks through the batches of a loader that cannot be indexed, while a loop is passed over."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import Any

from vramcast.whole_run.budget import Budget
from vramcast.whole_run.outlines import Largest, outline_of
from vramcast.whole_run.survey import TAIL

# Shares of the time that is left.
_WHILE_ALIKE = 1 / 80
_ONCE_THEY_DIFFER = 1 / 6


class Stream:
    """Of all the passes over one data set."""

    def __init__(self) -> None:
        self.seen = self.unseen = 0
        self.top: list[int] = []
        self._largest: Largest[None] = Largest()
        self._has_time: Callable[[], bool] | None = None
        self._is_at_length = False

    def note(self, batch: Any) -> bool:
        """Whether it sets a record."""
        outline = outline_of(batch)
        self.seen += 1
        self.top = heapq.nlargest(TAIL, [*self.top, outline.total])
        return self._largest.add(outline, None)

    def look_through(
        self, take: Callable[[], Any], count: int, budget: Budget
    ) -> tuple[int, list[Any]]:
        """Returns how many were passed, and those of them that the program must still be given."""
        record: list[Any] = []
        for done in range(count):
            if self._has_time is None or self._largest.varies != self._is_at_length:
                self._is_at_length = self._largest.varies
                self._has_time = budget.until(
                    _ONCE_THEY_DIFFER if self._is_at_length else _WHILE_ALIKE
                )
            if not self._has_time():
                self.unseen += count - done
                break
            try:
                batch = take()
            except StopIteration:
                return done, record
            budget.samples += 1
            if self.note(batch):
                record = [batch]
                if budget.is_curious():  # data that is sorted by length sets one with every batch
                    return done, record
        return count, record
