"""PyTorch 2.6 and 2.7 come with a cuDNN that cannot answer without a GPU. A later cuDNN 9 serves
them as well, so on the virtual device vramcast's own is loaded in its place.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from pathlib import Path

from vramcast.installation import LIBRARY_FOLDER
from vramcast.requirements import FIRST_DEVICELESS_CUDNN, release_of


def find_spare() -> Path | None:
    """Where find_cudnn() in simulator/workspaces/cudnn_oracle.cpp looks first."""
    if chosen := os.environ.get("VRAMCAST_CUDNN"):
        return Path(chosen)
    pattern = "*/site-packages/nvidia/cudnn/lib/libcudnn.so.9"
    return next(LIBRARY_FOLDER.parent.glob(pattern), None)


def replace_old_cudnn(torch_origin: str) -> None:
    """Call before PyTorch is imported. A library that is loaded already satisfies its need."""
    installed = Path(torch_origin).parents[1].glob("nvidia_cudnn_cu*.dist-info")
    releases = [release_of(one.name.partition("-")[2]) for one in installed]
    spare = find_spare()
    if spare is not None and releases and (9, 0) <= max(releases) < FIRST_DEVICELESS_CUDNN:
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(spare))
