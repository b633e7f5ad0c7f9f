"""Writes the tables of docs/accuracy-causes.md, from the programs in accuracy/causes.

python accuracy/findings.py [design|held_out|later ...]

Each program has a fault from a public report, and with the argument `fixed` is its corrected twin.
The lines that end in `# cause` are those that a finding may name.
"""

import concurrent.futures
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import page
from real_runs import BIN, ROOT, WORKERS, answer, shared_imports

PROGRAMS = ROOT / "accuracy/causes"
TRACES = ROOT / "build/accuracy/causes"
PAGE = ROOT / "docs/accuracy-causes.md"
TOLERANCE = 0.1


class Scored(NamedTuple):
    """`first` is empty if the program has no finding."""

    program: Path
    first: dict[str, Any]
    twins_saving: int
    alarms: list[str]  # of the twin

    @property
    def is_named(self) -> bool:
        lines = enumerate(self.program.read_text().splitlines(), 1)
        marked = {f"{self.program}:{number}" for number, one in lines if one.endswith("# cause")}
        return not marked.isdisjoint((self.first.get("source"), self.first.get("kept_at")))

    @property
    def error(self) -> float:
        return float(self.first["bytes"] / self.twins_saving - 1)

    @property
    def is_right(self) -> bool:
        return self.is_named and abs(self.error) <= TOLERANCE


def explained(program: Path, *arguments: str) -> Any:
    """A trace is kept until build/accuracy/causes is deleted."""
    trace = TRACES / f"{'-'.join((program.stem, *arguments))}.vtrace"
    if not trace.exists():
        TRACES.mkdir(parents=True, exist_ok=True)
        flags = ("run", "--json", "--once", "--gpu", "a100-80gb", "-o", trace)
        answer(program.parent, BIN / "trace", *flags, "--", "python", program, *arguments)
    return answer(program.parent, BIN / "vramcast", "explain", "--json", trace)


def score(program: Path) -> Scored:
    """The twin's saving is the difference of the two allocated peaks."""
    faulty, twin = explained(program), explained(program, "fixed")
    saving = faulty["peak_allocated_bytes"] - twin["peak_allocated_bytes"]
    alarms = [one["id"] for one in twin["findings"]]
    return Scored(program, next(iter(faulty["findings"]), {}), saving, alarms)


def _row(one: Scored) -> list[object]:
    report = re.findall(r"Report: (\S+)", one.program.read_text())[0]
    return [
        f"[{one.program.stem}]({report})",
        f"`{one.first['id']}`" if one.first else "none",
        "yes" if one.is_named else "**no**",
        f"{one.twins_saving / 2**30:.2f}",
        f"{one.error:+.0%}" if one.first else "",
        ", ".join(f"`{alarm}`" for alarm in one.alarms) or "none",
    ]


def table(part: str) -> str:
    """A row for each program, and the totals."""
    with shared_imports(), concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
        scores = list(pool.map(score, sorted((PROGRAMS / part).glob("*.py"))))
    header = (
        "Program",
        "First finding",
        "At the cause",
        "The twin saves, GiB",
        "Error",
        "The twin's findings",
    )
    totals = (
        f"The first finding is at the cause in {sum(one.is_named for one in scores)} of "
        f"{len(scores)}, and its saving is also within {TOLERANCE:.0%} in "
        f"{sum(one.is_right for one in scores)}. Twins with a finding: "
        f"{sum(bool(one.alarms) for one in scores)}."
    )
    return f"{page.table(header, [_row(one) for one in scores])}\n\n{totals}"


def main() -> None:
    """Each table is written as soon as it is made."""
    for part in sys.argv[1:] or ("design", "held_out", "later"):
        made = table(part)
        print(made)
        page.replace(PAGE, page.filled(PAGE.read_text(), {part: made}).encode())


if __name__ == "__main__":
    main()
