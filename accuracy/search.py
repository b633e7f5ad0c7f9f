"""Writes the tables of docs/accuracy-search.md.

python accuracy/search.py [spaces|limits|peers ...]
"""

import statistics
import sys

import page
import search_limits
import search_spaces
from real_runs import ROOT, shared_imports

PAGE = ROOT / "docs/accuracy-search.md"


def _yes(holds: bool) -> str:
    return "yes" if holds else "**no**"


def spaces() -> str:
    """A row for each space and each thing to rank by."""
    rows = []
    for space in search_spaces.SPACES:
        with shared_imports():
            everything = search_spaces.exhaust(space)
            for best in ("cost", "time", "gpus") if len(space.worlds) > 1 else ("cost", "time"):
                one = search_spaces.judge(space, everything, best)
                about = (
                    [space.name, one.configurations, one.fitting] if best == "cost" else [""] * 3
                )
                rows.append(
                    [
                        *about,
                        best,
                        one.runs,
                        one.choice,
                        f"{one.excess:+.1%}",
                        _yes(one.really_fits),
                    ]
                )
                print(rows[-1], flush=True)
    header = (
        "Space",
        "Configurations",
        "That run",
        "`--best`",
        "Runs",
        "Choice",
        "Against the best",
        "It runs",
    )
    return page.table(header, rows)


def limits() -> str:
    """A row for each program."""
    answers = [search_limits.ask(one) for one in search_limits.LIMITS]
    with shared_imports():
        found = search_limits.judge(answers)
    rows = [
        [
            one.job.label,
            one.job.name,
            one.job.gpu,
            f"{one.value:,}",
            f"{one.limit:,}",
            f"{one.value / one.limit - 1:+.1%}",
            _yes(one.runs),
        ]
        for one in found
    ]
    return page.table(
        ("Program", "Size", "Card", "Found", "True limit", "Difference", "It runs"), rows
    )


def peers() -> str:
    """A row for each finder on each kind of program, and then every answer."""
    answers = [search_limits.ask(job, others) for job, others in search_limits.PEERS]
    with shared_imports():
        found = search_limits.judge(answers)
    groups: dict[tuple[str, str], list[search_limits.Found]] = {}
    for one in found:
        groups.setdefault(
            ("ultralytics" if one.job.settings else "Lightning", one.finder), []
        ).append(one)
    rows = [
        [
            kind,
            finder,
            ", ".join(f"{one.value / one.limit:.0%}" for one in own),
            f"{sum(not one.runs for one in own)} of {len(own)}",
            f"{statistics.median(one.cpu_seconds for one in own):.0f} s",
        ]
        for (kind, finder), own in groups.items()
    ]
    header = (
        "Programs",
        "Finder",
        "Share of the true largest batch",
        "Fails in a whole run",
        "Median CPU time",
    )
    return page.table(header, rows)


def main() -> None:
    """Each table is written as soon as it is made."""
    for make in (spaces, limits, peers):
        if make.__name__ in (sys.argv[1:] or [make.__name__]):
            table = make()
            page.replace(PAGE, page.filled(PAGE.read_text(), {make.__name__: table}).encode())


if __name__ == "__main__":
    main()
