"""Questions that the report's tests share, so that each page is made once."""

from harness import MIB
from snapshot_making import block, entry, frames, freed, saved, segment, snapshot

SMALL_GRID = " --grid-gpu t4 --grid-bs 8,20"
FITS = "--gpu 2080ti --bs 8"
FAILS = "--gpu 2080ti --bs 24" + SMALL_GRID


def leaking_snapshot(folder, small_blocks=0):
    """Line 7 keeps 12 MiB, and line 9 holds 500 MiB for one moment, amid line 8's small blocks."""
    small = [entry("alloc", 20 * MIB, 512, frames=frames(8)), *freed(20 * MIB, 512)]
    history = [
        entry("segment_alloc", 0, 12 * MIB),
        entry("alloc", 0, 12 * MIB, frames=frames(7)),
        entry("segment_alloc", 20 * MIB, 2 * MIB),
        *small * (small_blocks // 3),
        entry("segment_alloc", 100 * MIB, 500 * MIB),
        entry("alloc", 100 * MIB, 500 * MIB, frames=frames(9)),
        *freed(100 * MIB, 500 * MIB),
        *small * (small_blocks - small_blocks // 3),
    ]
    segments = [
        segment(0, 12 * MIB, block(0, 12 * MIB, frames=frames(7))),
        segment(20 * MIB, 2 * MIB, block(20 * MIB, 2 * MIB, state="inactive")),
        segment(100 * MIB, 500 * MIB, block(100 * MIB, 500 * MIB, state="inactive")),
    ]
    return saved(folder, snapshot(segments, history))
