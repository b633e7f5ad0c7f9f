"""Liger's benchmarks of single layers on an A100."""

from dataclasses import dataclass
from typing import Any

from tables import Record, records
from tracing import MIB, ROOT, in_parallel, simulate, trace


@dataclass(frozen=True)
class Run:
    """A row of the table, with what is predicted for it."""

    record: Record
    allocated: float
    milliseconds: float

    @property
    def label(self) -> str:
        """All that differs between the rows."""
        one = self.record
        sizes = " x ".join(one[key] for key in ("tokens", "hidden", "vocab") if one[key])
        return f"{one['kernel']}, {one['provider']}, {sizes}"

    @property
    def measured_milliseconds(self) -> float:
        """Of both passes, where the table has that."""
        return float(self.record["forward_backward_ms"] or self.record["forward_ms"])


def predict(record: Record) -> Run:
    """With the release of Liger that the row names."""
    settings: dict[str, Any] = {
        key: int(record[key] or 0) for key in ("tokens", "hidden", "intermediate", "vocab")
    }
    settings |= {"kernel": record["kernel"], "is_fused": record["provider"] == "liger"}
    settings["library"] = str(ROOT / f"build/clusters/liger-{record['liger']}")

    def result(*, has_backward: bool) -> Any:
        own = settings | {"has_backward": has_backward}
        return simulate(trace("liger_layers.py", own, "a100-80gb"))

    timed = result(has_backward=bool(record["forward_backward_ms"]))
    return Run(record, result(has_backward=True)["peak_allocated_bytes"] / MIB, timed["step_ms"])


def runs() -> list[Run]:
    """All of them."""
    return in_parallel(predict, records("liger_kernels", "llm"))
