"""Finds the server that a process can be forked from, or has it started.

The servers of a *family* were all started with one interpreter, environment and limits. The first
has imported nothing, and each other is a fork of one that held the first of its steps. The family's
folder has a socket for each, named by its steps, and a lock that whoever starts it holds.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import hashlib
import os
import re
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vramcast.forking import messages


class Step(NamedTuple):
    """One import, and the process as it was then. With None, the server stays as it is."""

    module: str
    variables: dict[bytes, bytes] | None = None
    folder: str | None = None


# Every optimizer imports the second, which takes as long as the first.
BASE = (Step("torch"), Step("torch._dynamo"))

# The first of a family holds some hundreds of megabytes, and the others share most of those.
_MOST_SERVERS = 12

# What the launcher tells each run, apart from what Python's start depends on.
_OF_ONE_RUN = re.compile(
    rb"VRAMCAST_(?!(CACHE|CUDNN|NO_UPLOADS|PYTHONPATH|SEED|VIRTUAL)$).*|MLFLOW_TRACKING_URI"
)
# These differ between runs too, and few imports read them. The journal notices those that do.
_OF_ONE_PROCESS = re.compile(
    rb".*RANK.*|.*WORLD_SIZE|MASTER_.*|TORCHELASTIC_.*|CUDA_VISIBLE_DEVICES|(OLD)?PWD|SHLVL|_"
)


def is_of_one_run(variable: bytes) -> bool:
    """Whether no server has the run's value of it."""
    return _OF_ONE_RUN.fullmatch(variable) is not None


def shared_variables() -> dict[bytes, bytes]:
    """Those of this process that a server can be given."""
    return {name: value for name, value in os.environb.items() if not is_of_one_run(name)}


def digest(*values: object) -> str:
    """Short, since a socket's path must be."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def start_of_process() -> str:
    """Stands for all that a fork inherits and cannot change, apart from the variables."""
    with open("/proc/self/status") as status, open("/proc/self/limits") as limits:
        inherited = ("Umask:", "Uid:", "Gid:", "SigBlk:", "Cpus_allowed:")
        state = [line for line in status if line.startswith(inherited)], limits.read()
    # Not from /proc, which also shows the C library's own signals. posix_spawn() ignores those.
    ignored = sorted(
        one for one in signal.valid_signals() if signal.getsignal(one) == signal.SIG_IGN
    )
    options = tuple(sys.flags), sys.warnoptions, sys._xoptions
    return digest(sys.executable, options, sys.path, os.nice(0), state, ignored)


def _connect(path: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
        os.utime(path)
    except OSError:
        connection.close()
        return None
    return connection


class Family:
    """That of this process, which has not run a line yet. Its methods raise OSError."""

    def __init__(self, flags: list[str]) -> None:
        self._flags = flags
        self._start = start_of_process()
        self._variables = {
            name: value
            for name, value in shared_variables().items()
            if not _OF_ONE_PROCESS.fullmatch(name)
        }
        self._servers = os.environ["VRAMCAST_SERVERS"]
        self.folder = f"{self._servers}/{digest(self._start, sorted(self._variables.items()))}"
        os.makedirs(self.folder, exist_ok=True)

    def connect(self, steps: Sequence[Step]) -> socket.socket | None:
        """To the server that holds as many of the steps as can be held, unless that is none."""
        while steps:
            with self._alone_with(steps):
                if connection := _connect(self._socket(steps)):
                    return connection
                held = self._start_server(steps)
                if held == len(steps):
                    return _connect(self._socket(steps))
            steps = steps[:held]
        return None

    def _socket(self, steps: Sequence[Step]) -> str:
        return f"{self.folder}/{digest(*steps)}.server" if steps else f"{self.folder}/first"

    @contextlib.contextmanager
    def _alone_with(self, steps: Sequence[Step]) -> Iterator[None]:
        with open(f"{self._socket(steps)}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _start_server(self, steps: Sequence[Step]) -> int:
        """Returns how many of the steps could be taken. With fewer than all, there is no server."""
        failure = f"{self._socket(steps)}.failed"
        with contextlib.suppress(FileNotFoundError), open(failure) as file:
            return int(file.read() or 0)
        for held in reversed(range(len(steps))):
            if parent := _connect(self._socket(steps[:held])) if held else self._first_server():
                break
        else:
            return 0
        self._make_room()
        with parent:
            further = [tuple(one) for one in steps[held:]]
            messages.send(parent, ("grow", further, self._socket(steps)))
            with contextlib.suppress(ConnectionError):
                while held < len(steps):
                    held = messages.receive(parent)
        if held < len(steps):
            with open(failure, "w") as file:
                file.write(str(held))
        return held

    def _make_room(self) -> None:
        """A server ends when its socket is gone. Its forks go on."""
        with contextlib.suppress(FileNotFoundError):
            sockets = glob.glob(f"{glob.escape(self._servers)}/*/*.server")
            for path in sorted(sockets, key=os.path.getmtime)[: 1 - _MOST_SERVERS]:
                os.remove(path)

    def _first_server(self) -> socket.socket | None:
        path = self._socket(())
        with self._alone_with(()):
            if connection := _connect(path):
                return connection
            variables = {**self._variables, b"VRAMCAST_SERVER": os.fsencode(f"{self._start}{path}")}
            # Python finds no such module, but the server takes over before it would look.
            command = [os.getcwd(), sys.executable, *self._flags, "-m", "vramcast-server", ""]
            words = [*map(os.fsencode, command), *map(b"=".join, variables.items())]
            with socket.socket(socket.AF_UNIX) as keeper:
                keeper.connect(f"{self._servers}/keeper")
                keeper.sendall(b"".join(word + b"\0" for word in words), socket.MSG_NOSIGNAL)
                keeper.shutdown(socket.SHUT_WR)
                keeper.recv(1)  # the server closes it once it listens, or fails
            return _connect(path)
