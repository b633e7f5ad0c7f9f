"""Holds vramcast against published fine-tuning runs, and writes docs/accuracy-fine-tuning.md.
`make fine-tuning` runs it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import fitcheck_rows
import fms_rows
import page
import peft_rows
from comparison import Comparison, Row
from tables import DATA
from tracing import MIB, ROOT

DOCS = ROOT / "docs"

Run = TypeVar("Run", fitcheck_rows.Run, fms_rows.Run, peft_rows.Run)
Judged = fitcheck_rows.Run | fms_rows.Run


@dataclass(frozen=True)
class Quantity:
    """Our predictions of one column, and fitcheck's where it makes them."""

    ours: Comparison
    peers: Comparison | None = None


def compare(
    name: str,
    runs: Sequence[Run],
    column: str,
    predicted: Callable[[Run], float],
    target: float | None = None,
) -> Comparison:
    """Of the rows that have a figure in the column."""
    measured = [one for one in runs if one.record[column]]
    rows = [Row(one.label, predicted(one), float(one.record[column])) for one in measured]
    return Comparison(name, "s" if column == "step_s" else "MiB", rows, target)


def step_seconds(run: Run) -> float:
    """As predicted."""
    return float(run.result["step_ms"]) / 1000


def fitcheck_quantities(runs: list[fitcheck_rows.Run]) -> list[Quantity]:
    """The whole process is what is reserved, and the CUDA context."""

    def peers(kind: str, column: str) -> Comparison:
        return compare("", runs, column, lambda one: float(one.record[f"fitcheck_pred_{kind}_mib"]))

    def process(run: fitcheck_rows.Run) -> float:
        return run.reserved + float(run.result["context_bytes"]) / MIB

    allocated, reserved = "peak_allocated_mib", "peak_reserved_mib"
    return [
        Quantity(
            compare("T4, allocated", runs, allocated, lambda one: one.allocated),
            peers("allocated", allocated),
        ),
        Quantity(compare("T4, reserved", runs, reserved, lambda one: one.reserved, 0.02)),
        Quantity(
            compare("T4, whole process", runs, "process_mib", process),
            peers("process", "process_mib"),
        ),
        Quantity(compare("T4, step time", runs, "step_s", step_seconds, 0.1)),
    ]


def fms_comparisons(runs: list[fms_rows.Run]) -> list[Comparison]:
    """Of the rows that ran."""

    def device(run: fms_rows.Run) -> float:
        return float(run.result["peak_device_bytes"]) / MIB

    ran = [one for one in runs if not one.ran_out]
    return [
        compare("A100, allocated", ran, "peak_allocated_mib", lambda one: one.allocated, 0.02),
        compare("A100, `nvidia-smi`", ran, "nvidia_smi_peak_mib", device),
        compare("A100, step time", ran, "step_s", step_seconds),
    ]


def peft_comparisons(model: str, runs: list[peft_rows.Run]) -> list[Comparison]:
    """The peak, and what stays."""
    name, stays = f"L40S, {model}", "step_end_allocated_mib"
    return [
        compare(f"{name}, reserved", runs, "peak_reserved_mib", lambda one: one.reserved, 0.05),
        compare(
            f"{name}, allocated after a step", runs, stays, lambda one: one.allocated_after_step
        ),
    ]


def summary(quantities: list[Quantity]) -> str:
    """A line for each."""

    def errors(one: Comparison | None) -> list[str]:
        return [f"{one.median:.2%}", f"{one.worst(1)[0].error:+.1%}"] if one else ["", ""]

    header = ("Measurements", "Rows", "Median", "Worst", "fitcheck's median", "fitcheck's worst")
    lines = [
        [one.ours.name, len(one.ours.rows), *errors(one.ours), *errors(one.peers)]
        for one in quantities
    ]
    return page.table(header, lines)


def every_row(*comparisons: Comparison) -> str:
    """Side by side. They must have the same rows."""

    def cells(comparison: Comparison, row: Row) -> list[str]:
        measured = f"{row.measured:.2f}" if comparison.unit == "s" else page.figure(row.measured)
        return [measured, f"{row.error:+.1%}"]

    header = ["Row"]
    for one in comparisons:
        header += [f"{one.name.split(', ')[-1]}, {one.unit}", "Error"]
    lines = [
        [
            rows[0].label,
            *(cell for pair in zip(comparisons, rows, strict=True) for cell in cells(*pair)),
        ]
        for rows in zip(*(one.rows for one in comparisons), strict=True)
    ]
    return page.table(header, lines)


def fitcheck_table(runs: list[fitcheck_rows.Run]) -> str:
    """Every row that ran. The earliest have no step time."""

    def cells(run: fitcheck_rows.Run, column: str, predicted: float, form: str) -> list[str]:
        if not run.record[column]:
            return ["", ""]
        measured = float(run.record[column])
        return [f"{measured:{form}}", f"{predicted / measured - 1:+.1%}"]

    lines = [
        [
            one.label,
            one.record["measured_on"][5:],
            *cells(one, "peak_allocated_mib", one.allocated, ",.0f"),
            *cells(one, "peak_reserved_mib", one.reserved, ",.0f"),
            *cells(one, "step_s", step_seconds(one), ".2f"),
        ]
        for one in runs
        if not one.ran_out
    ]
    header = ["Model, method, batch x tokens, attention, PyTorch", "Day"]
    header += ["Allocated, MiB", "Error", "Reserved, MiB", "Error", "Step, s", "Error"]
    return page.table(header, lines)


def is_right(run: Judged) -> bool:
    """`oom` for a job that ran out, and `fits` for any other."""
    return bool(run.result["verdict"] == ("oom" if run.ran_out else "fits"))


def verdicts(runs: Sequence[Judged]) -> str:
    """The count, then each that is not right."""
    out = [one for one in runs if one.ran_out]
    ran = [one for one in runs if not one.ran_out]
    lines = [
        f"`fits` is said of {sum(map(is_right, ran))} of the {len(ran)} jobs that ran, "
        f"and `oom` of {sum(map(is_right, out))} of the {len(out)} that ran out of memory."
    ]
    lines += [
        f"{one.label} {'ran out' if one.ran_out else 'ran'}, and is `{one.result['verdict']}`, "
        f"with a margin of {one.result['margin_bytes'] // MIB:,} MiB."
        for one in runs
        if not is_right(one)
    ]
    return "\n".join(lines)


def main() -> int:
    """Fails, once the page is written, if a target is missed."""
    if not (DATA / "llm").is_dir():
        print(f"the measurements are not in {DATA}; VRAMCAST_DATA names their folder")
        return 2
    t4_runs, a100_runs = fitcheck_rows.runs(), fms_rows.runs()
    t4, a100 = fitcheck_quantities(t4_runs), fms_comparisons(a100_runs)
    llama = peft_comparisons("Llama", peft_rows.language_runs())
    flux = peft_comparisons("FLUX", peft_rows.diffusion_runs())
    quantities = [*t4, *map(Quantity, (*a100, *llama, *flux))]
    overview = {"fine-tuning": summary(quantities)}
    details = {
        "t4-verdicts": verdicts(t4_runs),
        "t4": fitcheck_table(t4_runs),
        "a100-verdicts": verdicts(a100_runs),
        "a100": every_row(*a100),
        "llama": every_row(*llama),
        "flux": every_row(*flux),
    }
    path = DOCS / "accuracy-fine-tuning.md"
    page.replace(path, page.filled(path.read_text(), overview | details).encode())
    print(overview["fine-tuning"], details["t4-verdicts"], details["a100-verdicts"], sep="\n\n")
    ours = [one.ours for one in quantities]
    misses = [one.name for one in ours if one.target and one.median > one.target]
    if abs(t4[0].ours.worst(1)[0].error) > 0.01:
        misses.append("the worst allocated peak on the T4")
    if not all(map(is_right, t4_runs)):
        misses.append("a verdict on the T4")
    if any(one.ran_out and one.result["verdict"] == "fits" for one in a100_runs):
        misses.append("a verdict on the A100")
    for miss in misses:
        print(f"missed: {miss}")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
