"""Holds vramcast against real GPUs, and writes docs/accuracy.md. `make hardware` runs it."""

import sys
from pathlib import Path

import detectors
import memory
import page
import plot
import step_times
from tables import DATA
from tracing import ROOT

DOCS = ROOT / "docs"


def replace(path: Path, content: bytes) -> None:
    """Atomically, since the page's prose is written by hand."""
    unfinished = path.with_suffix(".part")
    unfinished.write_bytes(content)
    unfinished.replace(path)


def main() -> int:
    """Fails, once the page is written, if a median misses its target."""
    if not (DATA / "tables").is_dir():
        print(f"the measurements are not in {DATA}; VRAMCAST_DATA names their folder")
        return 2
    a100, geforce, published = memory.a100(), memory.geforce(), memory.published()
    memories = [a100, geforce.comparison, *published, memory.h200()]
    times = step_times.all_comparisons()
    blocks = {
        "memory": page.summary(memories),
        "a100": page.every_row(a100),
        "geforce": page.geforce(geforce),
        "published": "\n\n".join(map(page.every_row, published)),
        "h200": page.every_row(memories[-1]),
        "brackets": page.brackets(memory.brackets()),
        "time": page.summary(times),
        "worst-times": page.worst_rows(times),
        "smaller-model": page.smaller_model(detectors.smaller_model()),
        "four-gpus": page.four_gpus(detectors.four_gpus()),
    }
    replace(DOCS / "accuracy.png", plot.picture(memories, times[:-1]))
    replace(DOCS / "accuracy.md", page.filled((DOCS / "accuracy.md").read_text(), blocks).encode())
    print(blocks["memory"], blocks["time"], blocks["brackets"], sep="\n\n")
    return int(any(one.target and one.median > one.target for one in (*memories, *times)))


if __name__ == "__main__":
    sys.exit(main())
