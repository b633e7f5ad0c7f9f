"""fitcheck's LoRA and QLoRA runs on a T4."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from language_models import config_of, python_with
from tables import Record, records
from tracing import MIB, counters, in_parallel, simulate, trace


@dataclass(frozen=True)
class Run:
    """A row of the table, with what is predicted for it. The peaks are the second step's."""

    record: Record
    result: Any
    allocated: float
    reserved: float

    @property
    def label(self) -> str:
        """All that differs between the rows."""
        one = self.record
        return (
            f"{one['model'].split('/')[1].removesuffix('-Instruct')}, {one['method']}, "
            f"{one['batch']} x {one['seq_len']}, {one['attention'].removesuffix('_efficient')}, "
            f"{one['torch'].rpartition('.')[0]}"
        )

    @property
    def ran_out(self) -> bool:
        """On the real card."""
        return self.record["outcome"] == "oom"


def traced(record: Record, python: Path | str, *flags: str) -> Path:
    """On a card of the stated capacity."""
    settings = {
        "config": config_of(record["model"]),
        "is_quantized": record["quantization"] == "nf4",
        "rank": int(record["lora_rank"]),
        "batch": int(record["batch"]),
        "tokens": int(record["seq_len"]),
        "attention": record["attention"].removesuffix("_efficient"),
    }
    options = ("--steps", "all", "--memory", f"{record['gpu_total_mib']}MiB", *flags)
    return trace("fitcheck.py", settings, "t4", options, python)


def predict(record: Record, python: Path | str | None = None) -> Run:
    """With the row's own releases, unless another interpreter is given."""
    python = python or python_with(record["torch"])
    path = traced(record, python)
    result = simulate(path, "--memory", f"{record['gpu_total_mib']}MiB")
    peaks = counters(path)
    # A full card gives back its cache, which the counters show only on a card that can run out.
    if result["oom"] is None and peaks["peak_reserved"] > result["peak_reserved_bytes"] / MIB:
        peaks = counters(traced(record, python, "--enforce"))
    return Run(record, result, peaks["peak_allocated"], peaks["peak_reserved"])


def runs() -> list[Run]:
    """Rows that repeat a job share its trace."""
    return in_parallel(predict, records("fitcheck_qlora", "llm"))
