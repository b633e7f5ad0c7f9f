"""Tells a trace of the calls that a plan handles, so that the host's time for them is counted."""

from __future__ import annotations

from collections.abc import Callable

listener: Callable[[int], object] | None = None


def note(parts: int) -> None:
    """A call was followed or repeated, with that many functions or saved tensors."""
    if listener is not None:
        listener(parts)
