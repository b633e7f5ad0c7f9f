"""Holds vramcast against real GPUs, and writes docs/accuracy.md. `make hardware` runs it."""

import statistics
import sys

import detectors
import memory
import page
import plot
import step_times
from tables import DATA
from tracing import ROOT

DOCS = ROOT / "docs"


def main() -> int:
    """Fails, once the page is written, if a target is missed or a range is too narrow."""
    if not (DATA / "tables").is_dir():
        print(f"the measurements are not in {DATA}; VRAMCAST_DATA names their folder")
        return 2
    a100, geforce, published = memory.a100(), memory.geforce(), memory.published()
    h200, brackets = memory.h200(), memory.brackets()
    memories = [a100, geforce.comparison, *published, *h200]
    times = step_times.all_comparisons()
    blocks = {
        "memory": page.summary(memories),
        "a100": page.every_row(a100),
        "geforce": page.geforce(geforce),
        "published": "\n\n".join(map(page.every_row, published)),
        "h200": "\n\n".join(map(page.every_row, h200)),
        "brackets": page.brackets(brackets),
        "time": page.summary(times),
        "worst-times": page.worst_rows(times),
        "smaller-model": page.smaller_model(detectors.smaller_model()),
        "four-gpus": page.four_gpus(detectors.four_gpus()),
    }
    page.replace(DOCS / "accuracy.png", plot.picture(memories[:-1], times[:-1]))
    page.replace(
        DOCS / "accuracy.md", page.filled((DOCS / "accuracy.md").read_text(), blocks).encode()
    )
    print(blocks["memory"], blocks["time"], blocks["brackets"], sep="\n\n")
    misses = [one.name for one in (*memories, *times) if one.target and one.median > one.target]
    if not all(
        abs(row.predicted - row.measured) <= max(0.06 * row.measured, 100) for row in a100.rows
    ):
        misses.append("the worst row on the A100")
    if geforce.right_verdicts < len(geforce.verdicts):
        misses.append("a verdict on GeForce cards")
    if statistics.fmean(one.is_right for one in brackets) < 0.9:
        misses.append("the batch brackets")
    for name, comparisons in (("memory", memories), ("step time", times)):
        ranged = [row for one in comparisons for row in one.rows if row.low is not None]
        if statistics.fmean(row.is_in_range for row in ranged) < 0.9:
            misses.append(f"the range of {name}")
    for miss in misses:
        print(f"missed: {miss}")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
