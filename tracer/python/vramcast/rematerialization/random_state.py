"""Where random generators stand, so that a second call draws the same numbers."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch


def _bookmark(generator: Any) -> Callable[[], object] | None:
    """What brings it back to where it is now, or None if it is no generator."""
    if isinstance(generator, torch.Generator):
        return partial(generator.set_state, generator.get_state())
    if generator is random or type(generator) is random.Random:
        return partial(generator.setstate, generator.getstate())
    numpy = sys.modules.get("numpy.random")
    if numpy is None:
        return None
    if generator is numpy or isinstance(generator, numpy.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    if isinstance(generator, numpy.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return None


class RandomState:
    """That of Python, NumPy, PyTorch's CPU, one GPU, and any generators among `values`."""

    def __init__(self, gpu: int | None, values: Iterable[Any] = ()) -> None:
        self._gpu = gpu
        self._cuda = None if gpu is None else torch.cuda.get_rng_state(gpu)
        tried = (random, sys.modules.get("numpy.random"), torch.default_generator, *values)
        distinct = {id(one): one for one in tried}.values()
        self._bookmarks = [(one, mark) for one in distinct if (mark := _bookmark(one))]

    def now(self) -> RandomState:
        """Of the same generators."""
        return RandomState(self._gpu, (one for one, _ in self._bookmarks))

    def restore(self) -> None:
        """Goes back to where this was made."""
        for _, go_back in self._bookmarks:
            go_back()
        if self._gpu is not None and self._cuda is not None:
            torch.cuda.set_rng_state(self._cuda, self._gpu)
