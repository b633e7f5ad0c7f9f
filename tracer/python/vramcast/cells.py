"""Code that lives in a notebook's cells, and so in no file of its own."""

from __future__ import annotations

import linecache

# For the name under which a cell was compiled: what a trace calls it, and the file that has it.
KNOWN: dict[str, tuple[str, str]] = {}


def add(filename: str, text: str, label: str, notebook: str = "") -> None:
    """So that tracebacks, `inspect` and the trace all find its lines."""
    KNOWN[filename] = label, notebook
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
