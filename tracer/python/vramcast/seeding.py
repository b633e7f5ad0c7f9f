"""Makes a program draw the same random numbers on every run, for --seed."""

from __future__ import annotations

import functools
import os
import random
from collections.abc import Callable
from typing import Any

from vramcast.import_hooks import after_import

# Takes the system's place, for the generators that are made with no seed.
entropy = random.Random(0)
on_draw: Callable[[int], None] | None = None  # a server's journal

_seed: int | None = None


def draw(bits: int) -> int:
    """The seed of one more generator."""
    if on_draw is not None:
        on_draw(bits)
    return entropy.getrandbits(bits)


def rewind() -> bool:
    """Puts the entropy back to its start. False if there is no seed."""
    entropy.seed(f"entropy {_seed}")
    return _seed is not None


def _seed_python(seed: int) -> None:
    random.seed(seed)
    construct = random.Random.__init__

    @functools.wraps(construct)
    def construct_seeded(generator: random.Random, x: Any = None) -> None:
        construct(generator, draw(128) if x is None else x)

    random.Random.__init__ = construct_seeded  # type: ignore[method-assign, assignment]
    # Runs at the same time must not draw the same names.
    after_import("tempfile", lambda module: setattr(module, "_Random", random.SystemRandom))

    def reseed_child() -> None:
        entropy.seed(entropy.getrandbits(128))
        random.seed(entropy.getrandbits(128))

    # Python seeds a forked child afresh. Each still gets numbers of its own.
    os.register_at_fork(after_in_parent=entropy.random, after_in_child=reseed_child)


def seed_everything(seed: int) -> None:
    """Seeds each library's global generator, and those that the program makes with no seed."""
    global _seed
    _seed = seed
    rewind()

    def seed_numpy(module: Any) -> None:
        module.seed(seed)
        module.bit_generator.randbits = draw

    _seed_python(seed)
    after_import("numpy.random", seed_numpy)
    after_import("torch", lambda torch: torch.manual_seed(seed))
