"""A report on a million events: writing it, and using it in Chromium. Exits with 1 on a miss."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page

from measuring import BIN, ROOT, measure, report
from report_browser import chromium, drawn, opened

ROUNDS = 3
MOVES = 15

# Most of a trace's events are operators' calls, so a snapshot gives the page more blocks to draw.
SNAPSHOT_MEGABYTES = 180
DEEP_MODEL = """
import torch
from torch import nn
def block():
    return nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())
model = nn.Sequential(*(nn.Sequential(*(block() for _ in range(20))) for _ in range(20))).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for length in range(256, 267):  # so that no step is left out as a repeat
    optimizer.zero_grad()
    model(torch.empty(16, length, 256).cuda()).sum().backward()
    optimizer.step()
"""


def slowest_action(page: Page) -> float:
    """Seconds from an input until its frame, with the driver's own delay: the slowest median."""
    chart = page.locator("#timeline canvas")
    chart.scroll_into_view_if_needed()
    chart.focus()
    box = chart.bounding_box()
    assert box is not None

    def median(action: Callable[[int], None]) -> float:
        times = []
        for move in range(MOVES):
            start = time.perf_counter()
            action(move)
            drawn(page)
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return max(
        median(lambda move: page.mouse.move(box["x"] + 100 + 60 * move, box["y"] + 250)),
        median(lambda move: page.keyboard.press("+0"[move % 2])),
        median(lambda _: page.keyboard.press("ArrowRight")),
    )


def one_report(name: str, trace: Path, flags: list[str], folder: str) -> list[bool]:
    """Medians, of a report in which no time limit cut anything short."""
    events = measure([BIN / "trace", "events", trace], folder).output.count("\n")
    if events < 1_000_000:
        sys.exit(f"the {name} has only {events} events")
    output = Path(folder, f"{name}.html")
    command: list[str | Path] = [BIN / "vramcast", "report", trace, "-o", output, *flags]
    before = os.times()
    runs = [measure([*command, "--time-limit", "3600"], folder) for _ in range(ROUNDS)]
    after = os.times()
    cpu = (after.children_user - before.children_user) + (
        after.children_system - before.children_system
    )

    writing = statistics.median(run.seconds for run in runs)
    openings, actions = [], []
    with chromium() as browser:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            with opened(browser, output) as page:
                openings.append(time.perf_counter() - start)
                actions.append(slowest_action(page))
    opening, action = statistics.median(openings), statistics.median(actions)
    sizes = f"{runs[0].peak_bytes / 2**30:.2f} GiB, to {output.stat().st_size / 1e6:.2f} MB"
    figure = f"{writing:.1f} s ({cpu / ROUNDS:.1f} of CPU), {sizes}"
    return [
        report(f"report, {name} of {events:,}", figure, "under 60 s", writing < 60),
        report(f"opening it, {name}", f"{opening:.2f} s", "under 2 s", opening < 2),
        report(
            f"hover, zoom or choice, {name}", f"{action * 1e3:.0f} ms", "under 100", action < 0.1
        ),
    ]


def report_speed(folder: str) -> list[bool]:
    """Where the job does not fit, the search for advice is part of the time."""
    deep, long, snapshot = (Path(folder, name) for name in ("a.vtrace", "b.vtrace", "b.pickle"))
    launch: list[str | Path] = [BIN / "trace", "run", "--once", "--gpu", "a100-40gb", "--bs", "16"]
    measure([*launch, "--steps", "all", "-o", deep, "--", BIN / "python", "-c", DEEP_MODEL], folder)
    making: list[str | Path] = [sys.executable, ROOT / "bench/large_snapshot.py"]
    measure([*making, snapshot, str(SNAPSHOT_MEGABYTES)], folder)
    measure([BIN / "trace", "import", snapshot, "-o", long], folder)
    snapshot.unlink()
    return [
        *one_report("trace", deep, ["--gpu", "2080ti"], folder),
        *one_report("trace that fails", deep, ["--gpu", "2080ti", "--bs", "32"], folder),
        *one_report("snapshot", long, ["--gpu", "4090"], folder),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if all(report_speed(scratch)) else 1)
