"""The list from which `trace run` says what was not sent; tracer/uploads/unsent.h has its form."""

from __future__ import annotations

import contextlib
import os
from urllib.parse import urlsplit

from vramcast import uploads


def note(url: str, what: str) -> None:
    """Adds one upload to that address."""
    path = os.path.join(uploads.run_folder, "unsent")
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(os.fsencode(f"{urlsplit(url).hostname or url}\t{what}\n"))
