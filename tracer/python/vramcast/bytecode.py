"""Keeps the bytecode that Python compiles in vramcast's cache.

The layer would throw it away, and in an environment that was installed without any, as by uv,
every trace would compile PyTorch's sources again. Python checks that it fits the source.
"""

from __future__ import annotations

import contextlib
import os
import sys
import zlib
from importlib.machinery import SourceFileLoader

_CHECK_BYTES = 4


def _cached(path: str) -> str:
    return f"{os.environ['VRAMCAST_CACHE']}/bytecode{os.path.abspath(path)}"


def _check(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECK_BYTES, "little")


def keep_in_cache() -> None:
    """A module's own `__pycache__` is still read, where the cache has nothing for it."""
    # Images often set PYTHONDONTWRITEBYTECODE, to keep their own folders clean. They stay so.
    sys.dont_write_bytecode = False
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_data(loader: SourceFileLoader, path: str) -> bytes:
        if os.fspath(path).endswith(".pyc"):
            with contextlib.suppress(OSError):
                stored = read(loader, _cached(path))
                if stored[:_CHECK_BYTES] == _check(stored[_CHECK_BYTES:]):
                    return stored[_CHECK_BYTES:]
        return read(loader, path)

    def set_data(loader: SourceFileLoader, path: str, data: bytes, *, _mode: int = 0o666) -> None:
        write(loader, _cached(path), _check(bytes(data)) + data, _mode=_mode)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
