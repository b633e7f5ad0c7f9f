"""The process that the command started. It has a fork run the program, and stands in for that."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
from typing import NoReturn

from vramcast.forking import messages, native
from vramcast.forking.finding import Family, digest
from vramcast.forking.invocation import Invocation
from vramcast.forking.listening import listeners
from vramcast.forking.programs import ImportWatcher, Program

_MOST_DESCRIPTORS = 200  # that one message can carry
_FROM_TERMINAL = 0x80  # SI_KERNEL


def _inherited_descriptors() -> list[int]:
    found = []
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.get_inheritable(number):
                found.append(number)
    return sorted(found)


def _hand_over(
    server: socket.socket, started: Invocation, program: Program, descriptors: list[int]
) -> NoReturn:
    """Raises OSError if no fork could be had."""
    process = {
        "variables": dict(os.environb),
        "folder": os.getcwd(),
        "descriptors": descriptors,
        "parent": os.getppid(),
        "group": os.getpgrp(),
        "argv": sys.argv,
        "orig_argv": sys.orig_argv,
        "target": started.target,
        "is_module": started.is_module,
        "first_on_path": started.folder,
        "program": program.path,
    }
    messages.send(server, ("run", int(os.environ["VRAMCAST_LAUNCHER"])))
    fork = messages.receive(server)
    if not native.stand_in_for(fork):
        raise PermissionError
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        messages.send(server, process)
        socket.send_fds(server, [b"!"], descriptors)
        messages.receive(server)
    except OSError:
        native.abandon_run()
    # Or whoever reads a pipe would not see the program close it.
    for descriptor in descriptors:
        os.close(descriptor)
    _end_as(_wait_for(fork))


def _wait_for(fork: int) -> int:
    while (status := native.status_of_fork()) is None:
        got = signal.sigwaitinfo(signal.valid_signals())
        with contextlib.suppress(ProcessLookupError):
            is_for_group = got.si_code == _FROM_TERMINAL or got.si_pid == fork
            has_it = is_for_group and os.getpgid(fork) == os.getpgrp()
            if got.si_signo != signal.SIGCHLD and not has_it:
                os.kill(fork, got.si_signo)
    return status


def _end_as(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        native.dump_no_core()
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


def fork_if_possible(started: Invocation) -> None:
    """Returns only if this process is to run the program itself."""
    descriptors = _inherited_descriptors()
    is_ordinary = descriptors[:3] == [0, 1, 2] and len(descriptors) <= _MOST_DESCRIPTORS
    if not is_ordinary or not native.has_layer() or "VRAMCAST_LAUNCHER" not in os.environ:
        return
    with contextlib.suppress(OSError):
        family = Family(started.flags)
        name = digest(started.target, started.folder, os.environ.get("VRAMCAST_FAMILY"))
        program = Program(f"{family.folder}/{name}.program")
        steps, may_grow = program.forecast()
        if not os.environ.get("VRAMCAST_AFRESH") and (server := family.connect(steps)):
            with server:
                _hand_over(server, started, program, descriptors)
        if may_grow:
            watcher = ImportWatcher(program, ())
            sys.meta_path.insert(0, watcher)
            listeners.append(watcher)
