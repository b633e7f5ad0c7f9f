"""torchtitan's and torchao's published runs of Llama 3."""

from typing import Any

from tables import Predicted, Record, records
from tracing import TRACES, in_parallel, simulate, trace

_SIZES = ("layers", "hidden", "heads", "kv_heads", "intermediate", "seq_len", "fsdp", "tp", "cp")
# NVIDIA's figures for the H100 with 96 GB of HBM2e, at the power that the tables state.
_CATALOGUE = """
[[gpu]]
id = "h100-96gb"
like = "h100"
capacity_bytes = 102_010_716_160
bandwidth_gbs = 2400
watts = 500
"""
_CARDS = {"H100": "h100", "A100 80GB": "a100-80gb"}


class Run(Predicted):
    """A row of this table."""

    @property
    def label(self) -> str:
        """All that differs between the rows."""
        one = self.record
        words = [one["table"], one["model"], f"{one['local_batch']} x {one['seq_len']}"]
        words += [f"{key} {one[key]}" for key in ("fsdp", "tp", "cp") if one[key] != "1"]
        words += [one["checkpointing"], *["compiled"] * _is_compiled(one)]
        return ", ".join(words + [one["low_precision"]] * (one["low_precision"] != "none"))


def _is_compiled(record: Record) -> bool:
    """Where a table is silent, as in that model's configuration."""
    return record["compile"] == "true" or (not record["compile"] and "405B" in record["model"])


def is_covered(record: Record) -> bool:
    """Asynchronous tensor parallelism needs symmetric memory, which the virtual device lacks."""
    return bool(record["gpu"]) and record["async_tp"] == "false"


def predict(record: Record) -> Run:
    """Of rank 0."""
    settings: dict[str, Any] = {key: int(record[key]) for key in _SIZES}
    settings |= {key: record[key] for key in ("low_precision", "checkpointing")}
    settings |= {"batch": int(record["local_batch"]), "compile": _is_compiled(record)}
    catalogue = ["--catalogue", str(TRACES / "titan.toml")]
    flags = [*catalogue, "--world", record["num_gpus"]]
    path = trace("titan.py", settings, _CARDS.get(record["gpu"], "h100-96gb"), flags)
    return Run(record, simulate(path, *catalogue))


def runs() -> list[Run]:
    """Every row that is covered."""
    TRACES.mkdir(parents=True, exist_ok=True)
    (TRACES / "titan.toml").write_text(_CATALOGUE)
    return in_parallel(predict, filter(is_covered, records("torchtitan", "llm")))
