"""nanotron's sweep of tensor, pipeline and data parallelism on H100s."""

import random
from typing import Any

from tables import Predicted, Record, records
from tracing import in_parallel, simulate, trace

SAMPLE = 100
SEED = 1  # the program was corrected against 30 rows of seed 0
_SIZES = ("layers", "hidden", "heads", "intermediate", "vocab", "seq_len", "dp", "tp", "pp")


class Run(Predicted):
    """A row of this table."""

    @property
    def label(self) -> str:
        """All that differs between the rows."""
        one = self.record
        layout = ", ".join(f"{key} {one[key]}" for key in ("dp", "tp", "pp"))
        zero = ", ZeRO-1" if one["zero_stage"] == "1" else ""
        return f"{one['model']}, {one['grad_accum']} x {one['micro_batch']}, {layout}{zero}"

    @property
    def ran_out(self) -> bool:
        """On some rank."""
        return self.record["outcome"] == "oom"


def predict(record: Record) -> Run:
    """Once the pipeline is full, a further micro-batch changes nothing, so those are left out."""
    settings: dict[str, Any] = {key: int(record[key]) for key in (*_SIZES, "zero_stage")}
    settings |= {"batch": int(record["micro_batch"]), "tied": record["tied"] == "true"}
    settings["passes"] = min(int(record["grad_accum"]), settings["pp"] + 2)
    flags = ["--steps", "2", "--world", record["num_gpus"]]
    return Run(record, simulate(trace("three_ways.py", settings, "h100", flags)))


def runs() -> list[Run]:
    """A sample that the seed decides."""
    return in_parallel(predict, random.Random(SEED).sample(records("nanotron_3d", "llm"), SAMPLE))
