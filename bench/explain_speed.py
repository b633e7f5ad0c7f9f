"""How the time of `explain` grows with the trace, up to a million operators."""

import json
import statistics
from pathlib import Path

from measuring import BIN, ROOT, measure, report

ROUNDS = 3
OPERATORS = (100_000, 1_000_000)
# What is repeated to reach that many, and about how many operators each repeat adds.
SHAPES = {"layers": 155, "loop": 105}


def _explaining(shape: str, operators: int, folder: str) -> tuple[int, float, int]:
    """The operators that were really traced, the CPU seconds, and the peak of host memory."""
    trace = f"{shape}-{operators}.vtrace"
    program: list[str | Path] = [BIN / "python", ROOT / "bench/long_program.py", shape]
    count = str(operators // SHAPES[shape])
    flags = ["--gpu", "a100-40gb", "--bs", "64", "--json", "-o", trace]
    traced = measure(
        [BIN / "trace", "run", "--once", "--steps", "3", *flags, "--", *program, count], folder
    )
    runs = [measure([BIN / "vramcast", "explain", trace], folder) for _ in range(ROUNDS)]
    seconds = statistics.median(run.cpu_seconds for run in runs)
    return json.loads(traced.output)["operators"], seconds, runs[0].peak_bytes


def explain_speed(folder: str) -> list[bool]:
    """For one deep model, and for one layer that is called again and again."""
    met = []
    for shape in SHAPES:
        (few, short, _), (many, long, memory) = (_explaining(shape, n, folder) for n in OPERATORS)
        ratio = (long / many) / (short / few)
        what = f"explain, {many:,} / {few:,} in {shape}"
        figure = f"{long:.2f} / {short:.2f} s; {ratio:.2f} each; {memory / 2**30:.2f} GiB"
        met.append(report(what, figure, "at most 1.5", ratio <= 1.5 and many >= OPERATORS[1]))
    return met
