"""fms-acceleration's runs of the Trainer on one and two A100s."""

from dataclasses import dataclass
from typing import Any

from language_models import config_of, python_with
from tables import Record, records
from tracing import counters, in_parallel, simulate, trace

TORCH = "2.6"  # the oldest that can be traced; the rows have 2.4.1


@dataclass(frozen=True)
class Run:
    """A row of the table, with what is predicted for it."""

    record: Record
    result: Any
    allocated: float

    @property
    def label(self) -> str:
        """All that differs between the rows."""
        one = self.record
        words = [one["model"].split("/")[1].removesuffix("-v0.1").removesuffix("-Instruct")]
        words.append(one["method"])
        if one["framework_config"] != "none":
            words[-1] += f" ({one['framework_config'].split('-')[0]})"
        words.append(f"batch {one['batch_per_gpu']}")
        return ", ".join(words) + (", FSDP" if one["num_gpus"] != "1" else "")

    @property
    def ran_out(self) -> bool:
        """On the real card."""
        return self.record["outcome"] == "oom"


def is_covered(record: Record) -> bool:
    """The fused kernels are the source's own. They change nothing for the rows that ran out, whose
    weights, gradients and optimizer state alone exceed the card."""
    is_plain = record["fused_kernels"] == "false" or record["outcome"] == "oom"
    return is_plain and record["quantization"] != "gptq"


def predict(record: Record) -> Run:
    """Of rank 0."""
    world = int(record["num_gpus"])
    adapters = {}
    if record["method"] != "full":
        adapters = {
            "r": int(record["lora_rank"]),
            "lora_alpha": int(record["lora_alpha"]),
            "lora_dropout": float(record["lora_dropout"]),
            # None of these models has a c_attn.
            "target_modules": [one for one in record["lora_targets"].split() if one != "c_attn"],
        }
    settings = {
        "config": config_of(record["model"]),
        "method": record["method"],
        "batch": int(record["batch_per_gpu"]),
        "tokens": int(record["seq_len"]),
        "adapters": adapters,
        "autocast": record["mixed_precision_flag"] == "bf16",
        "upcasts_norms": record["framework_config"] == "baseline-peft-bnb" and world == 1,
        "copies_logits": record["transformers"].startswith("4.48"),
    }
    flags = ["--steps", "all", *(["--world", str(world)] if world > 1 else [])]
    path = trace("fms.py", settings, "a100-80gb", flags, python_with(TORCH))
    return Run(record, simulate(path), counters(path)["peak_allocated"])


def runs() -> list[Run]:
    """Rows that repeat a job share its trace."""
    return in_parallel(predict, filter(is_covered, records("fms_finetune", "llm")))
