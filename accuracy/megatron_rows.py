"""SimuMax's runs of Megatron-LM on eight B200s."""

from tables import Predicted, Record, records
from tracing import ROOT, in_parallel, simulate, trace

PYTHON = ROOT / "build/clusters/frameworks/bin/python"
_SIZES = "layers hidden heads kv_heads intermediate vocab seq_len micro_batches tp pp"


class Run(Predicted):
    """A row of this table."""

    @property
    def label(self) -> str:
        """The table's own."""
        return self.record["case"].removesuffix("_cef")

    @property
    def allocated_bytes(self) -> int:
        """Of the rank that has most."""
        return int(max(one["peak_allocated_bytes"] for one in self.result["ranks"]))


def is_covered(record: Record) -> bool:
    """Latent attention and context parallelism are Transformer Engine's alone."""
    return not record["experts"] and record["cp"] == "1"


def predict(record: Record) -> Run:
    """Of every stage."""
    settings = {key: int(record[key]) for key in _SIZES.split()}
    flags = ["--world", record["num_gpus"]]
    return Run(record, simulate(trace("megatron_llama.py", settings, "b200", flags, PYTHON)))


def runs() -> list[Run]:
    """Every row that is covered."""
    return in_parallel(predict, filter(is_covered, records("megatron_b200", "llm")))
