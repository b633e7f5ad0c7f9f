"""The global random number generators, which a fork must find as a fresh process would."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from vramcast import seeding

# By module: how to get its generator's state, and how to seed it from the system.
_GENERATORS: dict[str, tuple[Callable[[Any], object], Callable[[Any], object]]] = {
    "random": (lambda home: home.getstate(), lambda home: home.seed()),
    "numpy.random": (
        lambda home: (home.get_state()[1].tobytes(), home.get_state()[2:]),
        lambda home: home.seed(),
    ),
    "torch": (
        lambda home: home.default_generator.get_state().tolist(),
        lambda home: home.default_generator.seed(),
    ),
}


def state_in(module: str) -> object:
    """None if it has no generator."""
    return _GENERATORS[module][0](sys.modules[module]) if module in _GENERATORS else None


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Across a fork, on both sides."""
    states = [(one, one.getstate()) for one in (random, seeding.entropy)]
    yield
    for generator, state in states:
        generator.setstate(state)


def start_over() -> None:
    """For a run. With --seed, they are still as the seed left them."""
    if not seeding.rewind():
        for module, (_, seed) in _GENERATORS.items():
            if module in sys.modules:
                seed(sys.modules[module])
