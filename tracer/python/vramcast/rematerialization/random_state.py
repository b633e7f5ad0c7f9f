"""Where PyTorch's generators stand, so that a step draws the same numbers again."""

from __future__ import annotations

from collections.abc import Iterable

import torch

Bookmarks = list[tuple[torch.Generator, torch.Tensor]]


def default_generators(gpus: Iterable[int]) -> list[torch.Generator]:
    """That of the CPU, and those of the given GPUs."""
    return [torch.default_generator, *(torch.cuda.default_generators[one] for one in gpus)]


def bookmark(generators: Iterable[torch.Generator]) -> Bookmarks:
    """Where they are now."""
    return [(one, one.get_state()) for one in generators]


def go_to(bookmarks: Bookmarks) -> None:
    """Back, or forward."""
    for generator, state in bookmarks:
        generator.set_state(state)
