"""The product's own model of kernels, under constants of our choosing."""

import ctypes
import enum
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracing import ROOT

Numbers = NDArray[np.float64]


class Grouping(enum.IntEnum):
    """What in a trace makes one case."""

    STEP = 0
    MODULE_CALL = 1
    MEASURED_TASK = 2


def toml_of(tables: dict[str, Any], digits: int = 17) -> str:
    """Tables of numbers, or of tables of them."""

    def text(value: Any) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {text(one)}" for key, one in value.items()) + " }"
        return repr(float(f"{value:.{digits}g}"))

    return "".join(
        f"\n[{name}]\n" + "".join(f"{key} = {text(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )


class KernelModel:
    """Gathers cases, and times them all at once. A process has only one."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(str(ROOT / "build/accuracy/libkernel_model.so"))
        self._library.find_cases.restype = ctypes.c_size_t
        self._library.measured_seconds.restype = ctypes.c_double
        self.size = 0

    def find(self, trace: Path, grouping: Grouping) -> list[float]:
        """The seconds that the trace measured for each of its cases, or else 0."""
        count = self._library.find_cases(os.fsencode(trace), grouping)
        return [self._library.measured_seconds(ctypes.c_size_t(i)) for i in range(count)]

    def take(self, found: int, gpu: str) -> None:
        """Adds a case of the last trace, on that card."""
        self._library.take_case(ctypes.c_size_t(found), gpu.encode())
        self.size += 1

    def predict(self, constants: dict[str, Any]) -> Numbers:
        """In seconds, in the order in which they were taken."""
        seconds = np.empty(self.size)
        self._library.predict_cases(
            toml_of(constants).encode(), ctypes.c_void_p(seconds.ctypes.data)
        )
        return seconds
