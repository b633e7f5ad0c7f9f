"""Predicted against measured."""

import io

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from comparison import Comparison

# Told apart by shape too, and without red against green.
COLOURS = ("#0072b2", "#e69f00", "#000000", "#56b4e9", "#cc79a7", "#d55e00")
MARKERS = "os^Dvx"


def draw(axes: Axes, title: str, comparisons: list[Comparison], band: float) -> None:
    """The band is that share either side of a perfect prediction."""
    measured = [row.measured for one in comparisons for row in one.rows]
    ends = [min(measured) / 1.5, max(measured) * 1.5]
    low, high = [end * (1 - band) for end in ends], [end * (1 + band) for end in ends]
    axes.fill_between(ends, low, high, color="#e4e4e4", label=f"within {band:.0%}")
    for one, colour, marker in zip(comparisons, COLOURS, MARKERS, strict=False):
        x, y = [row.measured for row in one.rows], [row.predicted for row in one.rows]
        axes.plot(x, y, marker, color=colour, markersize=3.5, alpha=0.7, label=one.name)
    unit = comparisons[0].unit
    axes.set(title=title, xlabel=f"measured, {unit}", ylabel=f"predicted, {unit}")
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, aspect="equal")
    axes.legend(fontsize=8, frameon=False)


def picture(memory: list[Comparison], times: list[Comparison]) -> bytes:
    """A PNG."""
    matplotlib.use("agg")
    figure = Figure(figsize=(10, 5), layout="constrained")
    draw(figure.add_subplot(1, 2, 1), "Memory", memory, 0.05)
    draw(figure.add_subplot(1, 2, 2), "Step time", times, 0.15)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110, metadata={"Software": None})
    return file.getvalue()
