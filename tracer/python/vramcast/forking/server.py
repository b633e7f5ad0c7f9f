"""The process that imports libraries, and forks for each run or to import more."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import runpy
import select
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from vramcast.forking import generators, messages, native, takeover
from vramcast.forking.finding import Step, is_of_one_run, start_of_process
from vramcast.forking.journal import Journal
from vramcast.forking.surroundings import Read

_SECONDS_BETWEEN_LOOKS = 0.25
_MOST_IDLE_SECONDS = 30  # for the first of a family, when it has no forks


class _Server:
    """Is called by the interpreter in place of running a module, and so serves.

    Only a fork that is to run a program gets past that. It must have none of our frames beneath the
    program's, so the serving is done as the interpreter looks `__call__` up, and what it gets is
    the program.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._steps: list[Step] = []
        self._run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
        self._journal = Journal()
        self._journal.begin_step(-1)  # the rest of Python's start

    @property
    def __call__(self) -> Callable[..., object]:
        runpy._run_module_as_main = self._run_module  # type: ignore[attr-defined]
        try:
            self._journal.end_step()
            if not getattr(sys.flags, "safe_path", False):
                # Python has put the current folder there, as it does for `-m`.
                self._journal.start.events.remove((Read.FOLDER, b"", sys.path.pop(0)))
            self._journal.conclude()
            native.adopt_orphans()
            self._listen()
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)
            return self._serve()
        except BaseException:
            with contextlib.suppress(OSError), open(f"{self._path}.why", "a") as log:
                traceback.print_exc(file=log)
            os._exit(1)  # without the libraries' exit handlers

    def _listen(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(self._path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._path)
        self._listener.listen()
        self._inode = _inode_of(self._path)

    def _serve(self) -> Callable[..., object]:
        while True:
            with self._next_connection() as connection:
                with generators.kept():
                    is_fork = os.fork() == 0
                if not is_fork:
                    continue
                self._listener.close()
                kind, *details = messages.receive(connection)
                if kind == "run":
                    (launcher,) = details
                    return takeover.become_program(connection, launcher, self._journal, self._steps)
                self._grow(connection, *details)

    def _next_connection(self) -> socket.socket:
        busy_at = time.monotonic()
        while True:
            if _has_children() or self._steps:
                busy_at = time.monotonic()
            if select.select([self._listener], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
                return self._listener.accept()[0]
            if _inode_of(self._path) != self._inode:
                os._exit(0)
            if time.monotonic() > busy_at + _MOST_IDLE_SECONDS:
                os._exit(0)

    def _grow(self, asker: socket.socket, steps: Sequence[Step], path: str) -> None:
        """The asker is told how many steps it holds, so its last word tells which one failed."""
        gc.disable()  # imports make little garbage, and each pass would look at all that is kept
        for step in map(Step._make, steps):
            messages.send(asker, len(self._steps))
            _restore_process_of(step)
            self._journal.begin_step(len(self._steps), step.module)
            importlib.import_module(step.module)
            self._journal.end_step()
            self._steps.append(step)
        if (culprit := self._journal.conclude()) is not None:
            _give_up(asker, culprit)
        gc.enable()
        gc.collect()  # or each fork would soon do so, and copy most of our memory
        self._path = path
        self._listen()
        with contextlib.suppress(OSError):
            messages.send(asker, len(self._steps))


def _inode_of(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _give_up(asker: socket.socket, held: int) -> NoReturn:
    messages.send(asker, held)
    os._exit(1)


def _restore_process_of(step: Step) -> None:
    if step.variables is not None:
        own = {name: value for name, value in os.environb.items() if is_of_one_run(name)}
        native.replace_environment(step.variables | own)
    if step.folder is not None:
        with contextlib.suppress(OSError):  # as when it was only in a run's layer
            os.chdir(step.folder)


def _has_children() -> bool:
    """Waits for those that have ended."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def prepare() -> None:
    """Called as Python starts, at the same point at which the process that asked for it was."""
    start, slash, path = os.environ.pop("VRAMCAST_SERVER").partition("/")
    if start != start_of_process():
        os._exit(1)
    runpy._run_module_as_main = _Server(slash + path)  # type: ignore[attr-defined]
