"""Lets what is downloaded into the Hugging Face and torch.hub caches out of the layer.

A download is told by who makes the file, not by where it is: only what a thread makes while it is
inside one of these functions lands, and only when the function has succeeded.
"""

from __future__ import annotations

import os

from vramcast.import_hooks import after_import

TYPE_CHECKING = False  # every interpreter imports this, and most download nothing
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DOWNLOAD = 0x7672  # a system call that the launcher answers, in tracer/layer/calls/call_table.cpp

_downloading: set[int] = set()  # threads


def _tell_launcher(cache: bytes | None) -> None:
    """None begins a download. A folder ends it, and an empty one gives it up."""
    import ctypes

    ctypes.CDLL(None).syscall(ctypes.c_long(_DOWNLOAD), ctypes.c_char_p(cache))


def _landing(download: Any, cache_of: Callable[[dict[str, Any]], Any]) -> Any:
    import functools
    import threading

    @functools.wraps(download)
    def download_and_land(*arguments: Any, **options: Any) -> Any:
        if threading.get_ident() in _downloading:
            return download(*arguments, **options)
        _downloading.add(threading.get_ident())
        _tell_launcher(None)
        cache = b""
        try:
            result = download(*arguments, **options)
            cache = os.fsencode(os.path.abspath(os.path.expanduser(cache_of(options))))
            return result
        finally:
            _tell_launcher(cache)
            _downloading.remove(threading.get_ident())

    return download_and_land


def _wrap(module: Any, name: str, cache_of: Callable[[dict[str, Any]], Any]) -> None:
    setattr(module, name, _landing(getattr(module, name), cache_of))


def _hub_cache(options: dict[str, Any]) -> Any:
    from huggingface_hub import constants

    return options.get("cache_dir") or constants.HF_HUB_CACHE


def _from_torch_hub(hub: Any) -> None:
    for name in ("download_url_to_file", "_get_cache_or_reload"):  # weights, and repositories
        _wrap(hub, name, lambda _: hub.get_dir())


def _from_hub(home: Any) -> None:
    _wrap(home, "hf_hub_download", _hub_cache)
    name_commit = home._cache_commit_hash_for_specific_revision

    # A branch that is there already stays, since its next commit may never get its weights.
    def land_new_branch(folder: str, revision: str, commit: str) -> Any:
        is_new = not os.path.exists(os.path.join(folder, "refs", revision))
        naming = _landing(name_commit, lambda _: os.path.dirname(folder)) if is_new else name_commit
        return naming(folder, revision, commit)

    home._cache_commit_hash_for_specific_revision = land_new_branch


def let_land() -> None:
    """Each function is wrapped where it is defined, before others import it."""
    after_import("torch.hub", _from_torch_hub)
    after_import("huggingface_hub.file_download", _from_hub)
    after_import(
        "huggingface_hub._snapshot_download",
        lambda home: _wrap(home, "snapshot_download", _hub_cache),
    )
