"""The tables of docs/accuracy.md."""

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import detectors
from comparison import Comparison, Row
from memory import Bracket, GeForce
from tracing import MIB


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def filled(page: str, blocks: dict[str, str]) -> str:
    """Each block replaces what stands between `<!-- NAME -->` and `<!-- end -->`."""
    for name, text in blocks.items():
        found = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if found is None:
            raise ValueError(f"the page has no block named {name}")
        page = f"{page[: found.start(1)]}{text}\n{page[found.end(1) :]}"
    return page


def replace(path: Path, content: bytes) -> None:
    """Atomically, since the page's prose is written by hand."""
    unfinished = path.with_suffix(".part")
    unfinished.write_bytes(content)
    unfinished.replace(path)


def figure(number: float) -> str:
    """With a decimal only where it is small."""
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}"


def summary(comparisons: list[Comparison]) -> str:
    """A line for each."""

    def line(one: Comparison) -> list[object]:
        errors = [abs(row.error) for row in one.rows]
        ranged = [row.is_in_range for row in one.rows if row.low is not None]
        return [
            one.name,
            f"{len(errors):,}",
            f"{one.median:.1%}",
            f"{statistics.quantiles(errors, n=10, method='inclusive')[-1]:.1%}",
            f"{one.worst(1)[0].error:+.1%}",
            sum(ranged) if ranged else "",
        ]

    header = ("Measurements", "Rows", "Median", "90th percentile", "Worst", "In range")
    return table(header, map(line, comparisons))


def cells(row: Row) -> list[str]:
    """Measured, predicted, and the error."""
    return [figure(row.measured), figure(row.predicted), f"{row.error:+.1%}"]


def every_row(comparison: Comparison, note: str = "") -> str:
    """`note` heads the column of the rows' notes."""
    header = [comparison.name, f"Measured, {comparison.unit}", "Predicted", "Error", note]
    rows = [[row.label, *cells(row), row.note] for row in comparison.rows]
    width = len(header) if note else -1
    return table(header[:width], [row[:width] for row in rows])


def worst_rows(comparisons: list[Comparison]) -> str:
    """Four of each."""
    rows = [
        [one.name if place == 0 else "", row.label, *cells(row), row.note]
        for one in comparisons
        for place, row in enumerate(one.worst(4))
    ]
    return table(("Measurements", "Row", "Measured, ms", "Predicted", "Error", "Bound by"), rows)


def geforce(found: GeForce) -> str:
    """Every row, and the verdicts."""
    failures = [
        f"{label} ran out, and is `{result['verdict']}` by {-result['margin_bytes'] // MIB:,} MiB"
        for label, out, result in found.verdicts
        if out
    ]
    return (
        f"{every_row(found.comparison, 'Verdict, and the peer')}\n\n"
        f"{found.right_verdicts} of the {len(found.verdicts)} verdicts are right. "
        f"{'; '.join(failures)}.\n"
        f"The median error is {found.comparison.median:.1%}, and xMem's {found.peers_median:.1%}."
    )


def brackets(found: list[Bracket]) -> str:
    """The count, then those that are wrong."""
    wrong = [one for one in found if not one.is_right]
    unsafe = sum(one.failed is not None and one.safe_batch >= one.failed for one in found)
    right = len(found) - len(wrong)
    rows = [[one.model, one.ran, one.failed or "", one.max_batch, one.safe_batch] for one in wrong]
    return (
        f"{right} of {len(found)} are right, or {right / len(found):.0%}. "
        f"For {unsafe}, a batch that failed is called `fits`.\n\n"
        + table(("Wrong for", "Ran", "Failed", "`max_batch`", "`safe_batch`"), rows)
    )


def smaller_model(predictions: list[detectors.Prediction]) -> str:
    """The report's figures beside ours: by batch size, then for one sample."""

    def pair(row: Row | None) -> list[str]:
        if row is None:
            return ["", ""]
        return [figure(row.measured), row.note or "{1} ({2})".format(*cells(row))]

    def limits(one: detectors.Prediction) -> list[object]:
        largest = [one.report.largest_batch or "not given", one.largest_batch]
        return [one.report.model, *largest, *pair(one.at_largest)]

    def costs(one: detectors.Prediction) -> list[object]:
        report, reported = one.report, "not given"
        if report.largest_batch:
            reported = figure((report.at_largest - report.at_batch_1) / (report.largest_batch - 1))
        predicted = [*map(figure, one.each_sample), ""][:2]
        return [report.model, report.size, *pair(one.at_batch_1), reported, *predicted]

    cost_header = (
        "Model",
        "Pixels",
        "Batch 1, reported MiB",
        "Predicted",
        "Each sample, reported MiB",
        "Predicted",
        "Predicted without the loss",
    )
    limit_header = (
        "Model",
        "Largest batch, reported",
        "Predicted",
        "At the reported batch, MiB",
        "Predicted",
    )
    return "\n\n".join(
        table(header, map(row, predictions))
        for header, row in ((cost_header, costs), (limit_header, limits))
    )


def four_gpus(found: detectors.FourGpus) -> str:
    """AutoBatch's probe, then the real job."""

    def probe(name: str, reserved: Iterable[float | None], picked: int) -> list[object]:
        return [name, *("fails" if one is None else f"{one:.3f}" for one in reserved), picked]

    probes = table(
        ("AutoBatch: GB reserved at batch", "1", "2", "4", "8", "16", "Picks"),
        [
            probe("on a K80", detectors.AUTOBATCH_RESERVED, detectors.AUTOBATCH_PICKED),
            probe("on the virtual device", found.reserved, found.picked),
        ],
    )
    limits = [
        [
            use,
            result["max_batch"],
            result["safe_batch"],
            ", ".join(figure(one["peak_device_bytes"] / MIB) for one in result["devices"]),
        ]
        for use, result in found.limits.items()
    ]
    header = ("Training on", "Largest batch", "Sure to fit", "MiB on each GPU at the largest")
    return f"{probes}\n\n{table(header, limits)}"
