"""What a trace says of the run beyond its events: trace.proto's Coverage."""

from __future__ import annotations

import ctypes
import functools
import gc
import os
import sys
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from vramcast.source_files import PYTORCH, USER, describe_file

if TYPE_CHECKING:
    from vramcast.probe_api import Probe

_CUDA_FOLDER = os.path.dirname(torch.cuda.__file__)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class Coverage:
    """Build it before the program runs, and start it with the recording."""

    def __init__(self, probe: Probe, recorder: ctypes.CDLL) -> None:
        self.has_stepped = False
        self.most_collected = 0  # bytes
        self._probe = probe
        self._recorder = recorder
        self._before_collection = 0  # live bytes, if it is one that counts
        self._asking_lines: set[tuple[str, int]] = set()

    def start(self) -> None:
        """From now on it hears of collections, and of questions about the card."""
        gc.callbacks.append(self._on_collection)
        for module, name in (
            (torch.cuda, "_get_device_properties"),
            (torch.cuda, "mem_get_info"),
            (torch.cuda.memory, "mem_get_info"),
        ):
            setattr(module, name, self._noting(getattr(module, name)))

    def set_passed_over(self, steps: int, piled_bytes: int, has_passed_over: bool) -> None:
        """`piled_bytes` is what those rounds would have left alive."""
        counts = map(ctypes.c_int64, (steps, min(piled_bytes, 1 << 48)))
        self._recorder.vramcast_passed_over(*counts, has_passed_over)

    def add_leap(self, after: int, steps: int) -> None:
        """Those were passed over, when `after` steps had been run."""
        self._recorder.vramcast_leap(after, ctypes.c_int64(steps))

    def add_unseen(self, what: str) -> None:
        """Something that the program is known to do, and that the run did not reach."""
        self._recorder.vramcast_unseen(_encoded(what))

    def add_tail(self, source: str, seen: int, unseen: int, largest: Sequence[int]) -> None:
        """Of batches or rounds whose sizes vary."""
        sizes = (ctypes.c_int64 * len(largest))(*largest)
        counts = map(ctypes.c_int64, (seen, unseen, len(largest)))
        self._recorder.vramcast_tail(_encoded(source), *counts, sizes)

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        self._probe.set_collecting(phase == "start")
        if phase == "start":
            # One that the program asks for comes at the same place in every run.
            is_automatic = gc.isenabled() and gc.get_count()[0] > gc.get_threshold()[0]
            live = self._probe.activity()[4]
            self._before_collection = live if is_automatic and self.has_stepped else 0
        # Another thread may free tensors meanwhile, as DataParallel's do.
        elif (
            info["collected"] and (freed := self._before_collection - self._probe.activity()[4]) > 0
        ):
            self.most_collected = max(self.most_collected, freed)
            self._recorder.vramcast_collected(ctypes.c_int64(freed))

    def _noting(self, ask: Any) -> Any:
        @functools.wraps(ask)
        def noted(*args: Any, **keywords: Any) -> Any:
            if not torch.compiler.is_compiling():
                self._note_question(sys._getframe(1), ask.__name__)
            return ask(*args, **keywords)

        return noted

    def _note_question(self, frame: FrameType, name: str) -> None:
        while frame.f_back and frame.f_code.co_filename.startswith(_CUDA_FOLDER):
            name, frame = frame.f_code.co_name, frame.f_back
        code = frame.f_code
        file, origin = describe_file(code.co_filename) or (b"", PYTORCH)
        line = (code.co_filename, frame.f_lineno)
        if origin == PYTORCH or name.startswith("_") or line in self._asking_lines:
            return
        self._asking_lines.add(line)
        is_of_model = name in ("mem_get_info", "get_device_name") or (
            name == "get_device_properties"
            and not {"total_memory", "name"}.isdisjoint(code.co_names)
        )
        source = os.path.basename(file) + b":%d" % frame.f_lineno
        self._recorder.vramcast_card_question(source, origin == USER, is_of_model)
