"""Asks the C++ of job/ what the simulator asks it too. job/c_interface is the other end."""

from __future__ import annotations

import ctypes
import functools
import json
from typing import Any

from vramcast.installation import LIBRARY_FOLDER


class RuleError(ValueError):
    """The library refused its input, and this is why."""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY_FOLDER / "libvramcast_job_rules.so"))


def as_in_trace(name: str) -> str:
    """A module's or a parameter's name may hold what UTF-8 cannot."""
    return name.encode(errors="backslashreplace").decode()


def ask(name: str, *arguments: object) -> Any:
    """Bytes are passed as they are, and all else as JSON. Raises RuleError."""
    function = getattr(_library(), f"vramcast_{name}")
    function.restype = ctypes.c_char_p
    texts = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in arguments]
    answer = json.loads(function(*texts))
    if "error" in answer:
        raise RuleError(answer["error"])
    return answer["value"]
