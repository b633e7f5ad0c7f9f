"""Holds vramcast against published runs on several GPUs, and against compiled and fused kernels. It
writes docs/accuracy-clusters.md. `make clusters` runs it."""

import json
import sys
from pathlib import Path
from typing import Any

import collectives
import liger_rows
import megatron_rows
import nanotron_rows
import page
import titan_rows
from comparison import Comparison, Row, time_row
from tables import DATA
from tracing import MIB, ROOT, in_parallel, simulate, trace_once

GIB = 1024 * MIB
LEAST_RIGHT = 0.97


def titan(runs: list[titan_rows.Run]) -> list[Comparison]:
    """Some tables have no memory."""
    reserved = [
        Row(one.label, one.result["peak_reserved_bytes"] / GIB, float(measured))
        for one in runs
        if (measured := one.record["peak_reserved_gib"])
    ]
    times = [time_row(one.label, one.result, float(one.record["step_s"]) * 1000) for one in runs]
    return [
        Comparison("torchtitan, reserved", "GiB", reserved, 0.02),
        Comparison("torchtitan, step time", "ms", times, 0.10),
    ]


def nanotron_reserved(runs: list[nanotron_rows.Run]) -> Comparison:
    """Of the first stage, which is the only one that was measured."""
    rows = [
        Row(one.label, one.result["ranks"][0]["peak_reserved_bytes"] / GIB, float(measured))
        for one in runs
        if (measured := one.record["post_backward_peak_reserved_gib"])
    ]
    return Comparison("nanotron, first stage, reserved", "GiB", rows)


def is_right(run: nanotron_rows.Run) -> bool:
    """`close` is never right."""
    return bool(run.result["verdict"] == ("oom" if run.ran_out else "fits"))


def verdicts(runs: list[nanotron_rows.Run]) -> str:
    """The counts, then each row that is not right."""
    names = ("fits", "close", "oom")

    def counts(*, ran_out: bool) -> list[int]:
        found = [one.result["verdict"] for one in runs if one.ran_out == ran_out]
        return [found.count(name) for name in names]

    def line(run: nanotron_rows.Run) -> list[object]:
        result = run.result
        outcome = "ran out" if run.ran_out else "ran"
        margin = f"{result['margin_bytes'] / GIB:+.1f}"
        return [run.label, outcome, f"`{result['verdict']}`", result["rank"], margin]

    replays = sum((one.result["oom"] is not None) == one.ran_out for one in runs)
    return "\n\n".join(
        [
            page.table(
                ("On hardware", *(f"`{name}`" for name in names)),
                [["ran", *counts(ran_out=False)], ["ran out", *counts(ran_out=True)]],
            ),
            f"{sum(map(is_right, runs))} of {len(runs)} verdicts are right, if no `close` is. "
            f"The replay itself ends as the real run did in {replays}.",
            page.table(
                ("Row", "On hardware", "Verdict", "Fullest rank", "Margin, GiB"),
                [line(one) for one in runs if not is_right(one)],
            ),
        ]
    )


def megatron(runs: list[megatron_rows.Run]) -> list[Comparison]:
    """Rows with more micro-batches repeat another's memory."""
    memory = [
        Row(one.label, one.allocated_bytes / MIB, float(one.record["peak_allocated_mib"]))
        for one in runs
        if not one.record["memory_copied_from"]
    ]
    times = [time_row(one.label, one.result, float(one.record["step_ms"])) for one in runs]
    return [
        Comparison("Megatron, allocated", "MiB", memory, 0.02),
        Comparison("Megatron, step time", "ms", times, 0.20),
    ]


def liger(runs: list[liger_rows.Run]) -> list[Comparison]:
    """Its times are in microseconds here, since some are short."""
    memory = [
        Row(one.label, one.allocated, float(one.record["peak_allocated_mib"])) for one in runs
    ]
    times = [
        Row(one.label, one.milliseconds * 1e3, one.measured_milliseconds * 1e3) for one in runs
    ]
    return [
        Comparison("Liger, allocated", "MiB", memory, 0.02),
        Comparison("Liger, time", "us", times, 0.20),
    ]


def compiled() -> list[Comparison]:
    """What tests/gpu/run measured: the kernels under the tracer, and the step with none."""

    def kernels(result: Any) -> float:
        return float(result["time"]["compute_ms"] + result["time"]["memory_ms"])

    def predict(path: Path) -> tuple[Row, Row]:
        row = json.loads(path.read_text())
        words = row["workload"].split()
        flags = ["--gpu", "h100", "--steps", "6", "--bs", words[words.index("--bs") + 1], "--"]
        program = [sys.executable, str(ROOT / "tests/gpu/programs/timed_workload.py"), *words]
        result = simulate(trace_once(repr(words), [*flags, *program]))
        measured = kernels(simulate(path.with_suffix(".real.vtrace")))
        return (
            Row(row["workload"], kernels(result), measured),
            time_row(row["workload"], result, row["untraced"]["step_ms"]),
        )

    rows = in_parallel(predict, sorted((ROOT / "tests/gpu/h100/compiled").glob("*.json")))
    return [
        Comparison("H100, compiled, kernels", "ms", [one for one, _ in rows]),
        Comparison("H100, compiled, whole step", "ms", [one for _, one in rows]),
    ]


def by_system(comparisons: list[Comparison]) -> str:
    """The median error of each, when it was left out."""

    def median(one: Comparison, system: str) -> str:
        rows = [row for row in one.rows if row.note == system]
        return f"{Comparison('', '', rows).median:.0%}" if rows else ""

    return page.table(
        ("System that is left out", "From 16 MiB up", "Below"),
        [[name, *(median(one, name) for one in comparisons)] for name in collectives.SYSTEMS],
    )


def summary(comparisons: list[Comparison]) -> str:
    """A line for each."""
    lines = [
        [one.name, len(one.rows), f"{one.median:.1%}", f"{one.worst(1)[0].error:+.1%}"]
        for one in comparisons
    ]
    return page.table(("Measurements", "Rows", "Median", "Worst"), lines)


def main() -> int:
    """Fails, once the page is written, if a target is missed."""
    if not (DATA / "llm").is_dir():
        print(f"the measurements are not in {DATA}; VRAMCAST_DATA names their folder")
        return 2
    sweep, links = nanotron_rows.runs(), collectives.left_out_in_turn()
    tabled = [*titan(titan_rows.runs()), *megatron(megatron_rows.runs())]
    tabled += [*liger(liger_rows.runs()), *compiled()]
    comparisons = [nanotron_reserved(sweep), *tabled, *links]
    overview = {"clusters": summary(comparisons)}
    names = ["titan-reserved", "titan-time", "megatron-allocated", "megatron-time"]
    names += ["liger-allocated", "liger-time", "compiled-kernels", "compiled-step"]
    details = {name: page.every_row(one) for name, one in zip(names, tabled, strict=True)}
    details |= {"nanotron": verdicts(sweep), "collectives": by_system(links)}
    path = ROOT / "docs/accuracy-clusters.md"
    page.replace(path, page.filled(path.read_text(), overview | details).encode())
    print(overview["clusters"], details["nanotron"], sep="\n\n")
    misses = [one.name for one in comparisons if one.target and one.median > one.target]
    if sum(map(is_right, sweep)) < LEAST_RIGHT * len(sweep):
        misses.append("nanotron's verdicts")
    for miss in misses:
        print(f"missed: {miss}")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
