"""What an import may not leave behind in a server, because a fork could not inherit it."""

from __future__ import annotations

import os
import time

from vramcast.forking import generators, native


class NotForkable(Exception):
    """Ends the server. Runs then make this import themselves."""


def _threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _keeps_threads() -> bool:
    """Some pools, such as OpenBLAS's, stop for a fork and start again when they are needed."""
    if _threads() == 1:
        return False
    with generators.kept():
        if (child := os.fork()) == 0:
            os._exit(0)
    os.waitpid(child, 0)
    for _ in range(100):  # a thread is listed for a moment after it has been joined
        if _threads() == 1:
            return False
        time.sleep(0.002)
    return True


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def holdings() -> dict[str, object]:
    """Must be the same after an import as before."""
    with open("/proc/self/maps", "rb") as maps:
        shared_memory = maps.read().count(b" rw-s ")
    return {
        "threads": _keeps_threads(),
        "children": _has_children(),
        "descriptors": os.listdir("/proc/self/fd"),
        "shared memory": shared_memory,
        "files": native.count_changed_files(),
        "folder": os.readlink("/proc/self/cwd"),
    }
