"""Predictions beside measurements."""

import statistics
from dataclasses import dataclass
from typing import Any

from tracing import MIB


@dataclass(frozen=True)
class Row:
    """One measurement, with the prediction and its range."""

    label: str
    predicted: float
    measured: float
    low: float | None = None
    high: float | None = None  # None if it has no bound, or there is no range
    note: str = ""

    @property
    def error(self) -> float:
        """Signed, as a share of the measurement."""
        return self.predicted / self.measured - 1

    @property
    def is_in_range(self) -> bool:
        """Only for a row that has one."""
        return (self.low or 0) <= self.measured <= (self.high or self.measured)


@dataclass(frozen=True)
class Comparison:
    """The rows of one table, or of one kind in it."""

    name: str
    unit: str
    rows: list[Row]
    target: float | None = None  # for the median error

    @property
    def median(self) -> float:
        """Of the errors' sizes."""
        return statistics.median(abs(row.error) for row in self.rows)

    def worst(self, count: int) -> list[Row]:
        """The worst first."""
        return sorted(self.rows, key=lambda row: -abs(row.error))[:count]


def device_row(label: str, result: Any, measured: float, less: int = 0, note: str = "") -> Row:
    """Of a device peak, in MiB. `less` is the bytes of it that the measurement did not see."""
    low, high = (end and (end - less) / MIB for end in result["range_bytes"])
    return Row(label, (result["peak_device_bytes"] - less) / MIB, measured, low, high, note)


def time_row(label: str, result: Any, measured: float) -> Row:
    """Of a step, in milliseconds."""
    low, high = result["step_range_ms"]
    return Row(label, result["step_ms"], measured, low, high, result["bound"])
