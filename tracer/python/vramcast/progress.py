"""Tells the launcher how far the run has come, if someone is watching."""

from __future__ import annotations

import time
from collections.abc import Callable

import torch

from vramcast import launcher

_INTERVAL = 0.2  # seconds


class Progress:
    """`seconds_left` gives the most that the run may still take, if it has a time limit."""

    def __init__(self, seconds_left: Callable[[], float] | None) -> None:
        self._path = launcher.run_folder() / "progress"
        self._is_watched = self._path.exists()
        self._seconds_left = seconds_left
        self._told = self._first_step = 0.0
        self._phase, self._steps, self._peak = "", 0, 0
        self.enter("setting up", 0)

    def enter(self, phase: str, steps: int) -> None:
        """After that many optimizer steps."""
        if not self._is_watched:
            return
        now = time.monotonic()
        if steps and not self._steps:
            self._first_step = now
        is_news = phase != self._phase or (steps != self._steps and steps <= 3)
        self._phase, self._steps = phase, steps
        if is_news or now > self._told + _INTERVAL:
            self._told = now
            self._path.write_text(", ".join(filter(None, self._parts())))

    def _parts(self) -> list[str]:
        limit, left = launcher.step_limit(), ""
        if self._steps:
            statistics = torch._C._cuda_memoryStats(torch._C._cuda_getDevice())
            self._peak = max(self._peak, statistics["allocated_bytes"]["all"]["peak"])
        if self._seconds_left and self._steps:
            left = f"at most {max(self._seconds_left(), 0):.0f} s left"
        elif limit and self._steps > 1:
            pace = (self._told - self._first_step) / (self._steps - 1)
            left = f"about {pace * (limit - self._steps):.0f} s left"
        step = f"step {self._steps}" + (f" of {limit}" if limit else "")
        peak = f"{self._peak / 2**30:.2f} GiB allocated at the peak"
        return [self._phase, *((step, peak) if self._steps else ()), left]
