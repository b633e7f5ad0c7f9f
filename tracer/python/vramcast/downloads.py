"""Lets what is downloaded into the Hugging Face and torch.hub caches out of the layer.

A download is told by who makes the file, not by where it is: only what a thread makes while it is
inside one of these functions lands, and only when the function has succeeded.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

_DOWNLOAD = 0x7672  # a system call that the launcher answers, in tracer/layer/calls/call_table.cpp

_thread = threading.local()


def _tell_launcher(cache: bytes | None) -> None:
    """None begins a download. A folder ends it, and an empty one gives it up."""
    ctypes.CDLL(None).syscall(ctypes.c_long(_DOWNLOAD), ctypes.c_char_p(cache))


def _let_land(module: Any, name: str, cache_of: Callable[[dict[str, Any]], Any]) -> None:
    download = getattr(module, name)

    @functools.wraps(download)
    def download_and_land(*arguments: Any, **options: Any) -> Any:
        if getattr(_thread, "is_downloading", False):
            return download(*arguments, **options)
        _thread.is_downloading = True
        _tell_launcher(None)
        cache = b""
        try:
            result = download(*arguments, **options)
            cache = os.fsencode(os.path.abspath(os.path.expanduser(cache_of(options))))
            return result
        finally:
            _tell_launcher(cache)
            _thread.is_downloading = False

    setattr(module, name, download_and_land)


def _hub_cache(options: dict[str, Any]) -> Any:
    from huggingface_hub import constants

    return options.get("cache_dir") or constants.HF_HUB_CACHE


def from_the_hub(module: Any) -> None:
    """For the modules of huggingface_hub that define these, before others import them."""
    for name in ("hf_hub_download", "snapshot_download"):
        if getattr(getattr(module, name, None), "__module__", None) == module.__name__:
            _let_land(module, name, _hub_cache)


def from_torch_hub(hub: Any) -> None:
    """Weights, and repositories."""
    for name in ("download_url_to_file", "_get_cache_or_reload"):
        _let_land(hub, name, lambda _: hub.get_dir())
