"""What this Python was started to run. It is asked before that has begun."""

from __future__ import annotations

import contextlib
import os
import sys


class Invocation:
    """`python FLAGS SCRIPT ...`, or `python FLAGS -m MODULE ...`."""

    def __init__(self, flags: list[str], target: str, *, is_module: bool) -> None:
        self.flags = flags
        self.is_module = is_module
        self.target = target if is_module else os.path.join(os.getcwd(), target)
        # What Python puts first on sys.path.
        self.folder: str | None = None
        if not getattr(sys.flags, "safe_path", False):
            self.folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))

    def shadows(self, modules: frozenset[str]) -> bool:
        """Whether the program's folder has one of them."""
        if self.folder is None:
            return False
        try:
            names = os.listdir(self.folder)
        except OSError:
            return True
        return any(
            name.endswith((".py", ".pyc", ".so"))
            or os.path.exists(f"{self.folder}/{name}/__init__.py")
            for name in names
            if name.partition(".")[0] in modules
        )


def _is_source(path: str) -> bool:
    """Python also runs folders, archives, bytecode and pipes."""
    if not os.path.isfile(path) or os.path.abspath(path).startswith(("/dev/", "/proc/")):
        return False
    with open(path, "rb") as file:
        return b"\0" not in file.read()


def invocation() -> Invocation | None:
    """None for any other way to start Python, such as -c and -i."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not words or sys.flags.inspect or sys.argv[0] in ("-c", "-", ""):
        return None
    is_module = sys.argv[0] == "-m"
    flags = words[: -2 if is_module else -1]
    if any(flag == "--" or (flag.startswith("-") and "x" in flag) for flag in flags):
        return None
    with contextlib.suppress(OSError):
        if words[-2:-1] == ["-m"] if is_module else _is_source(words[-1]):
            return Invocation(flags, words[-1], is_module=is_module)
    return None
