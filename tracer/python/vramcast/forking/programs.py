"""What a server imports ahead for each program, as the program's earlier runs have shown.

This only predicts. A fork checks everything that it is given, so a wrong list costs time alone.
"""

from __future__ import annotations

import contextlib
import itertools
import marshal
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import NamedTuple, NoReturn

from vramcast.forking import native
from vramcast.forking.finding import BASE, Step, shared_variables
from vramcast.source_files import is_installed

# A server of its own is not worth fewer further modules.
_FEWEST_MODULES = 40


class Forecast(NamedTuple):
    """With no steps, the program starts afresh."""

    steps: tuple[Step, ...]
    may_grow: bool


class Program:
    """One script or module. Its forecast grows once, and shrinks with each abandoned run."""

    def __init__(self, path: str) -> None:
        self.path = path

    def forecast(self) -> Forecast:
        """At first, PyTorch alone."""
        try:
            with open(self.path, "rb") as file:
                steps, may_grow = marshal.load(file)
        except FileNotFoundError:
            return Forecast(BASE, may_grow=True)
        return Forecast(tuple(Step(*one) for one in steps), may_grow)

    def _store(self, steps: Sequence[Step], *, may_grow: bool) -> None:
        partial = f"{self.path}.{os.getpid()}"
        with contextlib.suppress(OSError):
            with open(partial, "wb") as file:
                marshal.dump(([tuple(one) for one in steps], may_grow), file)
            os.replace(partial, self.path)

    def grow(self, steps: Sequence[Step]) -> None:
        """Unless another run has been quicker."""
        if self.forecast().may_grow:
            self._store(steps, may_grow=False)

    def abandon_run(self, held: Sequence[Step], reason: str) -> NoReturn:
        """Later runs get the steps that held. If the first guess did not, a fresh run is to show
        what would. The reason is for whoever looks into the servers' folder.
        """
        may_grow = self.forecast().may_grow
        self._store(() if may_grow else held, may_grow=may_grow)
        with contextlib.suppress(OSError), open(f"{self.path}.why", "ab") as log:
            log.write(os.fsencode(f"{reason}\n"))
        native.abandon_run()


def is_importing() -> bool:
    """For a finder's find_spec(): False if the program only asks whether the module exists."""
    callers = itertools.islice(traceback.walk_stack(sys._getframe(1)), 2, 3)
    return any(frame.f_code.co_name == "_find_and_load_unlocked" for frame, _ in callers)


def _is_within_library() -> bool:
    """Whether an installed module is being imported, which brings with it what it imports."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    loading = (one.f_locals["spec"] for one in frames if one.f_code.co_name == "_load_unlocked")
    return any(spec.origin is not None and is_installed(spec.origin) for spec in loading)


def _is_library(package: str) -> bool:
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = PathFinder.find_spec(package)
    return spec is not None and spec.origin is not None and is_installed(spec.origin)


class ImportWatcher:
    """An import finder that finds nothing, and notes the libraries that this run imports itself."""

    def __init__(self, program: Program, inherited: Sequence[Step]) -> None:
        self._program = program
        self._inherited = inherited
        self._steps: dict[str, Step] = {}
        self._modules = 0
        self._packages_before_cuda: set[str] | None = None
        self._process = os.getpid()

    def find_spec(self, name: str, _path: object, _target: object = None, /) -> None:
        """It comes after the finder of hidden modules."""
        if not is_importing():
            return
        self._modules += 1
        package = name.partition(".")[0]
        # A package that came after the model might change the model, if it came before.
        is_late = (
            self._packages_before_cuda is not None and package not in self._packages_before_cuda
        )
        if is_late or _is_within_library() or not _is_library(package):
            return
        with contextlib.suppress(OSError):
            self._steps.setdefault(name, Step(name, shared_variables(), os.getcwd()))

    def on_cuda(self) -> None:
        """From here on, only further parts of the same packages are noted."""
        self._packages_before_cuda = set(sys.modules)

    def on_close(self) -> None:
        """Passes on what was noted, of the imports that succeeded."""
        if self._modules >= _FEWEST_MODULES and os.getpid() == self._process:
            own = [step for name, step in self._steps.items() if name in sys.modules]
            self._program.grow([*self._inherited, *own])
