"""Where the rest of vramcast is. base/installation.h finds the same places from the program.

A wheel, `make setup` and `cmake --install` all leave one layout under a prefix, with this package
in lib/vramcast/python.
"""

from __future__ import annotations

from pathlib import Path

LIBRARY_FOLDER = Path(__file__).resolve().parents[2]


def program() -> Path:
    """The `vramcast` executable that was installed with this package, whatever is on PATH."""
    path = LIBRARY_FOLDER.parent.parent / "bin" / "vramcast"
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing, so the package in {Path(__file__).parent} is not an installed "
            "one; install vramcast with pip, or run `make setup` in its checkout"
        )
    return path
