"""The list from which `trace run` says what was not sent; tracer/uploads/unsent.h has its form."""

from __future__ import annotations

import contextlib
import os
from urllib.parse import urlsplit

# Read now, since a program may clear its environment.
_LIST = os.path.join(os.environ.get("VRAMCAST_RUN", os.devnull), "unsent")


def note(url: str, what: str) -> None:
    """Adds one upload to that address."""
    with contextlib.suppress(OSError), open(_LIST, "ab", buffering=0) as file:
        file.write(os.fsencode(f"{urlsplit(url).hostname or url}\t{what}\n"))
