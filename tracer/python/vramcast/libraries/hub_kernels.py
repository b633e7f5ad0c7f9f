"""Transformers fetches kernels from the Hub for a loaded model on a GPU, and fails if it cannot.

On the virtual device the model then keeps its own PyTorch code, which fuses less.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vramcast import launcher
from vramcast.libraries import notes
from vramcast.libraries.wrapping import around

_failures: list[type] = []  # after one, the Hub is not asked again


def fall_back(library: Any) -> None:
    """In transformers.modeling_utils."""

    @around(library, "kernelize")
    def kernelize(plain: Callable[..., None], *args: Any, **named: Any) -> None:
        if _failures:
            return
        try:
            plain(*args, **named)
        except (OSError, ValueError, ImportError) as error:
            if not launcher.is_virtual():
                raise
            _failures.append(type(error))
            notes.stand_in(
                "the Hub's kernels could not be loaded, so the model's own code took their place"
            )
