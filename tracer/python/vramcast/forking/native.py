"""What only the launcher, or the library that it preloads, can do for a process."""

from __future__ import annotations

import ctypes
import enum
import os
from typing import NoReturn

_FORKING_CALL = 0x7673  # a system call that tracer/layer/attended_command.cpp answers
_SET_DUMPABLE, _SET_CHILD_SUBREAPER, _SET_PTRACER = 4, 36, 0x59616D61  # of prctl(2)

_library = ctypes.CDLL(None)
_library.getenv.restype = ctypes.c_char_p


class _Request(enum.IntEnum):
    RELEASE = 0
    STAND_IN = 1
    STATUS_OF_FORK = 2
    ABANDON = 3
    COUNT_CHANGES = 4


def _ask(request: _Request, argument: int = 0) -> int:
    return int(_library.syscall(*map(ctypes.c_long, (_FORKING_CALL, request, argument))))


def _control(option: int, value: int) -> None:
    _library.prctl(*map(ctypes.c_long, (option, value, 0, 0, 0)))


def has_layer() -> bool:
    """False if the command has dropped the library from LD_PRELOAD."""
    return hasattr(_library, "vramcast_layer_join")


def leave_for(launcher: int) -> None:
    """From here until that launcher holds this process, it can change no file."""
    _control(_SET_PTRACER, launcher)
    _ask(_Request.RELEASE)


def join_layer() -> None:
    """That which the environment now names."""
    _library.vramcast_layer_join()


def stand_in_for(fork: int) -> bool:
    """The fork becomes part of our run, and dies if we do. We get SIGCHLD when it has ended."""
    return _ask(_Request.STAND_IN, fork) == 0


def status_of_fork() -> int | None:
    """That of waitpid(2), once it has ended."""
    status = _ask(_Request.STATUS_OF_FORK)
    return None if status < 0 else status


def abandon_run() -> NoReturn:
    """The launcher kills the whole command, and starts it again without forks."""
    _ask(_Request.ABANDON)
    os.abort()


def count_changed_files() -> int:
    """The paths at which this process's layer differs from the real files."""
    return _ask(_Request.COUNT_CHANGES)


def log_reads(descriptor: int) -> None:
    """As tracer/layer/shortcut/read_log.h says; -1 stops it."""
    _library.vramcast_layer_log_reads(descriptor)


def variable(name: bytes) -> bytes | None:
    """As the C library has it, which os.environ may not."""
    value: bytes | None = _library.getenv(name)
    return value


def replace_environment(variables: dict[bytes, bytes]) -> None:
    """Of both Python and the C library."""
    os.environb.clear()
    _library.clearenv()
    os.environb.update(variables)


def skip_exit_handlers() -> None:
    """Those of the C library, which destroy every static object of every native library."""
    _library.on_exit(_library._exit, None)


def adopt_orphans() -> None:
    """A container's first process may never wait for them."""
    _control(_SET_CHILD_SUBREAPER, 1)


def dump_no_core() -> None:
    """For a process that is about to end as another did."""
    _control(_SET_DUMPABLE, 0)
