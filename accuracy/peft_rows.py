"""PEFT's comparisons of methods on an L40S: a language model, and a diffusion model."""

import json
from dataclasses import dataclass
from typing import Any

from language_models import config_of, python_with, sizes_of
from tables import Record, records
from tracing import counters, in_parallel, simulate, trace

TORCH = "2.14"  # the rows have 2.12 and 2.13
_PEFT_TYPES = {"dora": "LORA", "lora_fa": "LORA"}


@dataclass(frozen=True)
class Run:
    """A row of either table, with what is predicted for it."""

    record: Record
    result: Any
    reserved: float
    allocated_after_step: float

    @property
    def label(self) -> str:
        """The experiment's name, less the model's."""
        name = self.record["experiment"].replace("llama-3.2-3B-", "").replace("flux2-klein-", "")
        return name.replace("/", ", ")


def adapters_of(record: Record) -> dict[str, Any]:
    """For PEFT's get_peft_config(), or nothing if every weight is trained."""
    method = record["method"]
    if method == "full":
        return {}
    kind = {"peft_type": _PEFT_TYPES.get(method, method.upper())}
    targets = {"target_modules": record["targets"].split()} if record["targets"] else {}
    task = {"task_type": "CAUSAL_LM"} if "max_seq_len" in record else {}
    return {**kind, **targets, **task, **json.loads(record["peft_config"])}


def flux_config(model: str) -> dict[str, Any]:
    """A config.json of diffusers."""
    sizes = sizes_of(model)
    others = (one.split("=") for one in sizes["other"].split())
    config = {
        name: list(map(int, value.split("/"))) if "/" in value else json.loads(value)
        for name, value in others
    }
    return config | {
        "_class_name": sizes["architecture"],
        "num_layers": int(sizes["layers"]),
        "num_attention_heads": int(sizes["heads"]),
        "attention_head_dim": int(sizes["head_dim"]),
    }


def predict(record: Record, program: str, settings: dict[str, Any]) -> Run:
    """`settings` are those that only this program has."""
    settings = settings | {"adapters": adapters_of(record), "batch": int(record["batch"])}
    path = trace(program, settings, "l40s", ("--steps", "all"), python_with(TORCH))
    found = counters(path)
    return Run(record, simulate(path), found["peak_reserved"], found["allocated"])


def language_run(record: Record) -> Run:
    """The longest batch is not recorded, and is taken to reach the cap."""
    settings = {
        "config": config_of(record["model"]),
        "optimizer": record["optimizer"],
        "usual_tokens": round(float(record["mean_tokens_per_step"]) / int(record["batch"])),
        "most_tokens": int(record["max_seq_len"]),
    }
    return predict(record, "peft_llm.py", settings)


def diffusion_run(record: Record) -> Run:
    """Every step has the same shapes."""
    settings = {
        "config": flux_config(record["model"]),
        "pixels": int(record["resolution"]),
        "text_tokens": int(record["text_seq_len"]),
    }
    return predict(record, "peft_diffusion.py", settings)


def common_methods(table: str) -> list[Record]:
    """The rows that the table marks as widely used."""
    return [one for one in records(table, "llm") if one["common_method"] == "true"]


def language_runs() -> list[Run]:
    """Llama-3.2-3B."""
    return in_parallel(language_run, common_methods("peft_llm"))


def diffusion_runs() -> list[Run]:
    """FLUX.2-klein."""
    return in_parallel(diffusion_run, common_methods("peft_diffusion"))
