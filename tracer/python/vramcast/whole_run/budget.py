"""How much of the time limit is spent.

Most choices go by work, which is the same on every run. Seconds only cut them short, and where the
answer must repeat, as in `vramcast check`, work stands for the seconds too. Compiling is not
counted: it can take minutes, once, and what follows it is what matters.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from vramcast.import_hooks import after_import

# What stands for a second: about that of the virtual device, and of loading a small image.
_OPERATORS_IN_SECOND = 60_000
_SAMPLES_IN_SECOND = 500

# Shares of the limit.
_BEFORE_PASSING = 1 / 120  # in work: so little is simply run
_FOR_WAITING = 1 / 8  # in work: on sizes that vary, and on memory that piles up
_MOST_FOR_WAITING = 1 / 3  # in seconds
_MOST_FOR_COMPILING = 15  # on top of the limit


class Budget:
    """A brief run only has to meet what the full run met, so it waits for nothing but piles."""

    def __init__(
        self, limit: float, work: Callable[[], int], *, counts_work: bool, is_brief: bool
    ) -> None:
        self.limit = limit
        self.counts_work = counts_work
        self.is_brief = is_brief
        self.samples = 0  # that were loaded only to be looked at
        self._work = work
        self._work_before = 0
        self._start = time.monotonic()
        self._compiled = 0.0  # seconds
        self._compiling_from: tuple[float, int] | None = None  # the time, and the work

    def restart(self) -> None:
        """At the first step."""
        self._start, self._work_before, self.samples = time.monotonic(), self._work(), 0
        after_import("torch._dynamo.callback", self._leave_out_compiling)

    def _leave_out_compiling(self, callbacks: Any) -> None:
        """Not by registering one, since `torch.compiler.reset` removes those."""
        handler = callbacks.callback_handler
        start, end = handler.run_start_callbacks, handler.run_end_callbacks

        def on_start(*args: Any) -> None:
            self._compiling_from = self._compiling_from or (time.monotonic(), self._work())
            start(*args)

        def on_end(*args: Any) -> None:
            end(*args)
            if self._compiling_from:
                self._compiled += time.monotonic() - self._compiling_from[0]
                self._work_before += self._work() - self._compiling_from[1]
            self._compiling_from = None

        handler.run_start_callbacks, handler.run_end_callbacks = on_start, on_end

    def _worked(self) -> float:
        return (self._work() - self._work_before) / _OPERATORS_IN_SECOND

    def spent(self) -> float:
        """In seconds."""
        if self.counts_work:
            return self._worked() + self.samples / _SAMPLES_IN_SECOND
        now = time.monotonic()
        compiled = self._compiled + (now - self._compiling_from[0] if self._compiling_from else 0)
        return now - self._start - min(compiled, self.limit * _MOST_FOR_COMPILING)

    def has_begun_to_matter(self) -> bool:
        """Whether enough has been run for passing over anything to be worth it."""
        least = 0 if self.is_brief else self.limit * _BEFORE_PASSING
        return self._worked() >= least or self.spent() >= 8 * least

    def can_wait(self) -> bool:
        """Whether rounds may still be run only to see what they do."""
        return (
            self._worked() < self.limit * _FOR_WAITING
            and self.spent() < self.limit * _MOST_FOR_WAITING
        )

    def is_curious(self) -> bool:
        """The same, for anything but a pile."""
        return not self.is_brief and self.can_wait()

    def until(self, share: float) -> Callable[[], bool]:
        """A test of whether less than that share of what is left has been spent since now."""
        end = self.spent() + (self.limit - self.spent()) * share / (4 if self.is_brief else 1)
        return lambda: self.spent() < end
