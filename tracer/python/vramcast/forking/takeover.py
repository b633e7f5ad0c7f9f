"""Turns a fork of the server into the process that the stand-in would have been."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import fcntl
import functools
import gc
import os
import runpy
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from vramcast import startup
from vramcast.forking import generators, messages, native
from vramcast.forking.finding import Step
from vramcast.forking.journal import Journal
from vramcast.forking.listening import listeners
from vramcast.forking.programs import ImportWatcher, Program
from vramcast.forking.replay import Replay

_last_words: list[Callable[[], None]] = []
# Registered before any library's handler, so that it runs after them all.
atexit.register(lambda: [say() for say in _last_words])


def _take_descriptors(received: Sequence[int], numbers: Sequence[int]) -> None:
    above = max(*received, *numbers) + 1
    moved = [fcntl.fcntl(one, fcntl.F_DUPFD, above) for one in received]
    for one in received:
        os.close(one)
    for one, number in zip(moved, numbers, strict=True):
        os.dup2(one, number)
        os.close(one)


def _reopen_streams() -> None:
    """In place, since libraries hold them. They remember what kind of file they were opened on."""
    streams: Any = sys.__stdin__, sys.__stdout__, sys.__stderr__
    for number, stream in enumerate(streams):
        is_direct, mode = stream.write_through, f"{stream.mode}b"
        buffering = 0 if is_direct and number > 0 else -1
        buffer: Any = open(number, mode, buffering, closefd=False)  # noqa: SIM115
        getattr(buffer, "raw", buffer).name = stream.name
        by_line = not is_direct and (number == 2 or buffer.isatty())
        stream.__init__(buffer, stream.encoding, stream.errors, "\n", by_line, is_direct)


def _take_place(parent: int, group: int) -> None:
    """Among the command's processes, as far as the kernel allows."""
    try:
        os.setpgid(0, group)
    except OSError:  # it is in another session
        os.setpgid(0, 0)
    own, real = os.getpid(), os.getppid
    os.getppid = lambda: parent if os.getpid() == own else real()


def _end_quickly(own: int) -> None:
    """For the command's first process, with which the run ends and its files are thrown away.

    Freeing the libraries' objects would copy most of the server's memory, and take as long as the
    run. Python's exit handlers have run by now.
    """
    if os.getpid() != own:
        return
    gc.freeze()
    native.skip_exit_handlers()
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # some libraries would list what they leak


def _exit_if_failed(result: Any, *_call: object) -> Any:
    if result != 0:
        raise SystemExit(1)  # the traceback has been printed
    return result


def _main(target: str, *, is_module: bool) -> Callable[..., object]:
    """The interpreter's own way to run it, as a C function, which ignores further arguments."""
    python = ctypes.PyDLL(None)
    if is_module:
        call = python.PyObject_CallFunctionObjArgs
        call.restype = ctypes.py_object
        run = runpy._run_module_as_main  # type: ignore[attr-defined]
        return functools.partial(call, *map(ctypes.py_object, (run, target, True)), None)
    python.fopen.restype = ctypes.c_void_p
    if not (file := python.fopen(os.fsencode(target), b"rbe")):
        raise FileNotFoundError(target)
    run = python.PyRun_SimpleFileExFlags
    run.errcheck = _exit_if_failed
    return functools.partial(run, ctypes.c_void_p(file), os.fsencode(target), 1, None)


def become_program(
    stand_in: socket.socket, launcher: int, journal: Journal, steps: Sequence[Step]
) -> Callable[..., object]:
    """Returns what runs it."""
    native.leave_for(launcher)
    messages.send(stand_in, os.getpid())
    process = messages.receive(stand_in)  # by which time the launcher holds us
    received = socket.recv_fds(stand_in, 1, len(process["descriptors"]))[1]
    program = Program(process["program"])
    try:
        _take_place(process["parent"], process["group"])
        with contextlib.closing(stand_in):
            messages.send(stand_in, None)
        native.replace_environment(process["variables"])
        native.join_layer()
        os.chdir(process["folder"])
        _take_descriptors(received, process["descriptors"])
        _reopen_streams()
        sys.argv, sys.orig_argv = process["argv"], process["orig_argv"]
        list.__init__(journal.arguments, sys.argv)
        generators.start_over()

        if program.forecast().may_grow:
            sys.meta_path.insert(0, watcher := ImportWatcher(program, steps))
            listeners.append(watcher)
        replay = Replay(journal, steps, program)
        listeners.insert(0, replay)
        is_first = process["parent"] == launcher
        _last_words.append(
            functools.partial(_end_quickly, os.getpid()) if is_first else replay.on_exit
        )
        startup.begin_run()
        replay.start()
        if process["first_on_path"] is not None:
            sys.path.insert(0, process["first_on_path"])
        return _main(process["target"], is_module=process["is_module"])
    except Exception:
        program.abandon_run((), traceback.format_exc())
