"""Follows a run from beat to beat, keeps it within its budget, and says what it covered."""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from vramcast import launcher
from vramcast.loop_change import is_in_backward
from vramcast.source_files import calling_line, is_plumbing
from vramcast.whole_run import frames, loaders
from vramcast.whole_run.budget import Budget
from vramcast.whole_run.loops import Loop, Site, Turns
from vramcast.whole_run.pace import Mark
from vramcast.whole_run.streams import Stream
from vramcast.whole_run.survey import Survey

if TYPE_CHECKING:
    from vramcast.coverage import Coverage
    from vramcast.probe_api import Probe

_LEAST_STEPS = 3  # whatever the time
_LEAST_BEATS = 64  # the same, where steps are replayed from a graph
_ALIKE = 1.01  # beats whose peaks are within this factor
_GRACE = 1.1  # of the limit, for a program that has stopped beating


class _Whiles(dict[tuple[int, Hashable], "_While"]):
    """Those of one frame. It is kept as the frame's `f_trace`, so as to end when that does."""

    def __call__(self, *_: object) -> None:
        """If anything traces the program, this frame wants no events."""


class _While:
    """A `while` has no iterator to tell of its turns, so one kind of beat stands for them."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._anchor: tuple[bool, Hashable] | None = None
        self._inner_run = 0

    def is_turned_by(self, is_step: bool, place: Hashable, inner: Loop | None) -> bool:
        """`inner` is the loop between it and the beat, whose every run is then one turn."""
        anchor = (is_step, inner.site if inner else None if is_step else place)
        run, self._inner_run = self._inner_run, inner.site.runs if inner else 0
        if self._anchor is None or is_step > self._anchor[0]:
            self._anchor = anchor
            return False
        if anchor != self._anchor:
            self._inner_run = run
        return anchor == self._anchor and (inner is None or run != self._inner_run)


class Tour:
    """`end` closes the recording and ends the command."""

    def __init__(
        self,
        probe: Probe,
        coverage: Coverage,
        end: Callable[[], None],
        has_optimizer: Callable[[], bool],
    ) -> None:
        style = launcher.tour_style()
        self.budget = Budget(
            launcher.time_limit(),
            lambda: probe.activity()[0],
            counts_work="counts-work" in style,
            is_brief="brief" in style,
        )
        self.beats = 0
        self.has_optimizer = has_optimizer
        self._probe, self._coverage, self._end = probe, coverage, end
        self._moves_loops = frames.IS_SUPPORTED and "every-turn" not in style
        self._sites: dict[tuple[int, int], Site] = {}
        self._patterns: set[tuple[bool, int]] = set()
        self._steps = self._steps_passed_over = self._records = self._peak = self._live = 0
        self._last_beat = time.monotonic()
        self._thread = threading.get_ident()
        self._has_passed_over = False
        self._piled = 0, 0  # as in a Mark
        self._steps_since_pass = 0
        replay = torch.cuda.CUDAGraph.replay

        @functools.wraps(replay)
        def replay_and_beat(graph: Any) -> None:
            replay(graph)
            self.on_pass()

        torch.cuda.CUDAGraph.replay = replay_and_beat  # type: ignore[method-assign, assignment]

    def mark(self) -> Mark:
        """Where the run stands."""
        work, backward_passes, lines, *requests = self._probe.activity()
        steps = self._steps + self._steps_passed_over
        counts = work, steps, backward_passes, lines, len(self._patterns), self._records
        return Mark._make((*counts, *requests, *self._piled))

    def may_pass_over(self) -> bool:
        """Not within one pass's own loop, as over time steps, nor on ranks that must keep step."""
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if distributed and not launcher.is_virtual() and torch.distributed.get_world_size() > 1:
            return False
        # No counter tells when the collector will run.
        if self._coverage.most_collected > self._peak / 50 and self.budget.can_wait():
            return False
        return (
            self._moves_loops
            and self.budget.has_begun_to_matter()
            and not (self._probe.is_awaiting_backward() and self._steps_since_pass == 0)
            and not torch.cuda.is_current_stream_capturing()
        )

    def passed_over(self, steps: int, piled_seen: int, piled_unseen: int) -> None:
        """A loop has been moved on."""
        if not self._has_passed_over:
            launcher.note("passed-over")
        self._has_passed_over = True
        self._steps_passed_over += steps
        self._piled = self._piled[0] + piled_seen, self._piled[1] + piled_unseen
        if steps:
            self._coverage.add_leap(self._steps, steps)
        self._live = self.mark().live_bytes

    def stop(self, unseen: str | None) -> None:
        """`unseen` is what the program would have done next, unless it is more of the same."""
        if unseen is not None:
            self._coverage.add_unseen(unseen)
            self._note_unread_data()
        self._end()

    def on_step(self, step: int) -> None:
        """The end of an optimizer step."""
        self._steps = step
        self._steps_since_pass += 1
        if step == 1:
            self.budget.restart()
            if not self.budget.counts_work:
                threading.Thread(target=self._stop_when_idle, daemon=True).start()
        self._beat(is_step=True)

    def on_pass(self) -> None:
        """The end of a call of a model."""
        self._steps_since_pass = 0
        self._beat(is_step=False)

    def _stop_when_idle(self) -> None:
        while (left := self.budget.limit * _GRACE - self.budget.spent()) > 0:
            time.sleep(left + 0.5)
        while self._steps < _LEAST_STEPS or time.monotonic() - self._last_beat < 2:
            time.sleep(0.5)
        frame = sys._current_frames().get(self._thread)
        self.stop(self._out_of_time(frame))

    def _out_of_time(self, frame: FrameType | None) -> str:
        steps = self._steps + self._steps_passed_over
        return f"all that follows step {steps}, at {os.path.basename(calling_line(frame))}"

    def _beat(self, *, is_step: bool) -> None:
        is_compiled = torch._C._dynamo.eval_frame.get_eval_frame_callback()
        if is_compiled or is_in_backward():
            return
        self.beats += 1
        self._last_beat, self._thread = time.monotonic(), threading.get_ident()
        has_trained = self._steps >= _LEAST_STEPS or (self._steps and self.beats > _LEAST_BEATS)
        if has_trained and self.budget.spent() > self.budget.limit:
            self.stop(self._out_of_time(sys._getframe()))
        live, peak = self.mark().live_bytes, self._probe.take_peak()
        taken = max(peak - min(live, self._live), self._peak * (_ALIKE - 1), 1)
        self._patterns.add((is_step, round(math.log(taken, _ALIKE))))
        self._live = live
        if peak > self._peak * 1.005:
            self._peak, self._records = peak, self._records + 1
        if self._moves_loops and sys.gettrace() is None:
            self._visit_loops(is_step, peak)

    def _visit_loops(self, is_step: bool, peak: int) -> None:
        inner: Loop | None = None
        place = 0
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if not is_plumbing(frame.f_code.co_filename):
                place = hash((place, id(frame.f_code), frame.f_lasti))
                loops = self._loops_in(frame)
                for one in reversed(loops):
                    loop = one.loop
                    loop.pace.peak = max(loop.pace.peak, peak)
                    if isinstance(one, _While) and one.is_turned_by(is_step, place, inner):
                        loop.begin_turn(frame)
                    inner = loop
            frame = frame.f_back

    def _loops_in(self, frame: FrameType) -> list[Turns | _While]:
        """The outermost first."""
        found: list[Turns | _While] = []
        for source in frames.loops_in(frame):
            key = (id(frame.f_code), source.start)
            site = self._sites.get(key) or self._sites.setdefault(key, Site(frame, source))
            if source.slot is not None:
                slots = frames.Slots(frame)
                if not isinstance(slots[source.slot], Turns):
                    slots[source.slot] = Turns(slots[source.slot], site, self)
                found.append(slots[source.slot])
                continue
            if not isinstance(frame.f_trace, _Whiles):
                frame.f_trace = _Whiles()
            around = (found[-1].loop.site.runs, found[-1].loop.turn) if found else None
            whiles = frame.f_trace
            if (source.start, around) not in whiles:
                for old in [one for one in whiles if one[0] >= source.start]:
                    del whiles[old]
                whiles[source.start, around] = _While(Loop(site, self, None))
            found.append(whiles[source.start, around])
        return found

    def _note_unread_data(self) -> None:
        for name in dict.fromkeys(loaders.unread.values()):
            self._coverage.add_unseen(f"a DataLoader of a {name}, which was never read")
        loaders.unread.clear()

    def conclude(self) -> None:
        """Before the recording is closed."""
        sites = self._sites.values()
        if any(one.was_passed_over and one.reads_clock for one in sites):
            self._note_unread_data()  # it may be read every so many minutes
        piled = sum(one.piled_bytes for one in sites)
        self._coverage.set_passed_over(self._steps_passed_over, piled, self._has_passed_over)
        for site in sites:
            if site.unseen:
                self._coverage.add_tail(
                    f"the loop at {site.name}", site.seen, site.unseen, site.top
                )
        looked: list[tuple[Survey | Stream, str]]
        looked = [*loaders.surveys.values(), *loaders.streams.values()]
        for survey, name in looked:
            if survey.unseen > 0 and self._has_passed_over:
                self._coverage.add_tail(f"a {name}", survey.seen, survey.unseen, survey.top)
