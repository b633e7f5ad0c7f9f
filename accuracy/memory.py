"""The tables of device memory and of out-of-memory points."""

import functools
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm_rows
from comparison import Comparison, Row, device_row
from tables import CARDS, Record, records
from tracing import MIB, ROOT, ask, in_parallel, simulate, trace, trace_once

ALL_STEPS = ("--steps", "all")
BERT_LARGE = {
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "intermediate_size": 4096,
}
QWEN3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
TEXT_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "distilbert/distilgpt2": ("GPT2LMHeadModel", {"n_layer": 6}),
    # Transformers 4 had no fused attention for T5.
    "T5-small": (
        "T5ForConditionalGeneration",
        {"decoder_start_token_id": 0, "attn_implementation": "eager"},
    ),
    "Qwen/Qwen3-4B": ("Qwen3ForCausalLM", QWEN3_4B),
}
# The batch sizes that timm's benchmark tries, until one runs.
TIMM_BATCHES = (512, 384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1)


@functools.cache
def bare_context(card: str) -> int:
    """In bytes."""
    (found,) = (gpu for gpu in ask("gpus")["gpus"] if gpu["gpu"] == card)
    return int(found["bare_context_bytes"])


def settings_of(record: Record, model: str) -> dict[str, Any]:
    """For programs/train.py. The last number of an input is its size."""
    size = int(re.findall(r"\d+", record["input"])[-1])
    optimizer = record["optimizer"].split()[0]
    return {
        "model": model,
        "batch": int(record["batch_size"]),
        "size": size,
        "optimizer": optimizer,
    }


def a100_row(record: Record) -> Row:
    """The loop is that of itu-rad/CARMA."""
    model = record["model"].partition("(")[0]
    settings = settings_of(record, model)
    if model.startswith("transformers."):
        settings |= {"config": {"vocab_size": 28996}, "is_padded": True, "clears": "last"}
    else:
        settings["validates"] = True
    if model.startswith("timm."):
        settings["config"] = {"num_classes": 100}
    result = simulate(trace("train.py", settings, "a100-40gb", ALL_STEPS))
    label = f"{model.partition('.')[2]}, batch {record['batch_size']}"
    return device_row(label, result, float(record["nvidia_smi_peak_mib"]))


def a100() -> Comparison:
    """nvidia-smi's peak."""
    return Comparison("A100, device", "MiB", in_parallel(a100_row, records("memory_a100")), 0.02)


@dataclass(frozen=True)
class GeForce:
    """The jobs that ran, the peer's error on them, and the verdict on every job."""

    comparison: Comparison
    peers_median: float
    verdicts: list[tuple[str, bool, Any]]  # a label, whether it really ran out, and the result

    @property
    def right_verdicts(self) -> int:
        """Those that are `oom` for a job that ran out, and `fits` for any other."""
        return sum(one["verdict"] == ("oom" if out else "fits") for _, out, one in self.verdicts)


def geforce_result(record: Record) -> Any:
    """Where the table does not say when gradients were cleared, it is taken to be first."""
    name, config = TEXT_MODELS.get(record["model"], (None, {}))
    model = f"transformers.{name}" if name else f"torchvision.{record['model']}"
    settings = settings_of(record, model) | {"config": config, "is_padded": bool(name)}
    path = trace("train.py", settings, CARDS[record["gpu"]], ALL_STEPS)
    return simulate(path, "--memory", f"{record['total_bytes']}B")


def geforce() -> GeForce:
    """NVML's peak, less what it showed once the context was there."""
    table = records("memory_geforce")
    rows, peers, verdicts = [], [], []
    for record, result in zip(table, in_parallel(geforce_result, table), strict=True):
        card, measured = CARDS[record["gpu"]], float(record["nvml_peak_delta_mib"])
        label = f"{record['model'].split('/')[-1]}, batch {record['batch_size']}, {card}"
        verdicts.append((label, record["real_oom"] == "1", result))
        if record["real_oom"] == "0":
            peers.append(float(record["xmem_own_estimate_mib"]) / measured - 1)
            note = f"{result['verdict']}; xMem {peers[-1]:+.1%}"
            rows.append(device_row(label, result, measured, bare_context(card), note))
    median = statistics.median(map(abs, peers))
    return GeForce(Comparison("GeForce, device", "MiB", rows, median), median, verdicts)


def published_settings(record: Record) -> dict[str, Any]:
    """Each source has its own loop."""
    precision = record["precision"]
    parts = int(record["grad_accum"])
    if record["source"] == "amp_demo":
        autocast = {"autocast fp16": "float16", "autocast bf16": "bfloat16"}.get(precision[:13], "")
        tf32 = "TF32 off" not in precision
        return settings_of(record, "torchvision.resnet50") | {
            "optimizer_options": {"momentum": 0.9},
            "autocast": autocast,
            "tf32": tf32,
            "cudnn_tf32": tf32,
        }
    if record["source"] == "rasbt_vit":
        return settings_of(record, "torchvision.vit_l_16") | {
            "config": {"num_classes": 10},
            "autocast": "float16" if precision == "16-mixed" else "",
            "weights": "bfloat16" if precision == "bf16-true" else "float32",
            "clears": "before-backward" if parts == 1 else "last",
            "parts": parts,
            "validates": True,
            "flash_attention": False,
        }
    # Before PyTorch 2.0, optimizers went one parameter at a time.
    return settings_of(record, "transformers.BertForSequenceClassification") | {
        "config": BERT_LARGE | {"attn_implementation": "eager"},
        "optimizer_options": {"foreach": False} if record["optimizer"] == "AdamW" else {},
        "autocast": "float16" if "fp16" in precision else "",
        "clears": "last",
        "keeps_zeros": True,
        "softmax_keeps_input": True,
        "keeps_outputs": False,
        "parts": parts,
        "checkpoints": record["grad_checkpointing"] == "1",
    }


def published_row(record: Record) -> Row:
    """NVML's rows state their context, which is taken in place of the catalogue's."""
    stated = re.search(r"(\d+) MiB of it is context", record["metric"])
    card = "v100-16gb" if stated else "a100-40gb"
    result = simulate(trace("train.py", published_settings(record), card, ALL_STEPS))
    label = f"{record['model'].split()[0].split('.')[-1]}, batch {record['batch_size']}"
    label += f" x {record['grad_accum']}" if record["grad_accum"] != "1" else ""
    label += f", {record['precision']}, {record['optimizer'].split()[0]}"
    label += ", checkpointed" if record["grad_checkpointing"] == "1" else ""
    measured = float(record["memory"]) * (1 if record["memory_unit"] == "MiB" else 1e9 / MIB)
    if stated:
        return device_row(label, result, measured, result["context_bytes"] - int(stated[1]) * MIB)
    return Row(label, result[f"peak_{record['metric'].split('_')[-1]}_bytes"] / MIB, measured)


def published() -> list[Comparison]:
    """By what was read. bitsandbytes cannot run on the virtual device."""
    table = [one for one in records("memory_published") if "bnb" not in one["optimizer"]]
    rows = list(zip(table, in_parallel(published_row, table), strict=True))
    return [
        Comparison(
            f"Published, {kind}", "MiB", [row for one, row in rows if kind in one["metric"]], target
        )
        for kind, target in (("allocated", 0.005), ("reserved", 0.03), ("NVML", 0.05))
    ]


def h200_rows(real: Path) -> tuple[Row, Row]:
    """The reserved peak and the smallest capacity that fits, of the same workload traced now."""
    model, amp, batch = real.name.partition(".")[0].split("-")
    workload = model if model == "yolov3" else f"torchvision:{model}"
    arguments = [workload, "--amp", amp, "--bs", batch.removeprefix("bs"), "--gpu", "h200"]
    label = f"`{' '.join(arguments[:-2])}`"
    both = [
        simulate(one, "--gpu", "h200") for one in (trace_once(repr(arguments), arguments), real)
    ]
    reserved = [one["peak_reserved_bytes"] / MIB for one in both]
    needed = [(one["capacity_bytes"] - one["margin_bytes"]) / MIB for one in both]
    return Row(label, reserved[0], reserved[1]), Row(label, needed[0], needed[1])


def h200() -> list[Comparison]:
    """Against the traces that tests/gpu/run recorded."""
    rows = in_parallel(h200_rows, sorted(ROOT.glob("tests/gpu/h200/*.real.vtrace")))
    return [
        Comparison("H200, reserved", "MiB", [reserved for reserved, _ in rows]),
        Comparison("H200, smallest capacity", "MiB", [needed for _, needed in rows]),
    ]


@dataclass(frozen=True)
class Bracket:
    """The batch that ran on the 3090, and the one before it that did not."""

    model: str
    ran: int
    failed: int | None
    max_batch: int
    safe_batch: int

    @property
    def is_right(self) -> bool:
        """Whether the predicted limit lies between the two."""
        return self.ran <= self.max_batch and (self.failed is None or self.max_batch < self.failed)


def bracket(traced: tuple[timm_rows.TimmRow, Path]) -> Bracket:
    """Under the CUDA of PyTorch 1.12."""
    row, path = traced
    result = simulate(path, "--max-batch", "--cuda", "11.3")
    failed = min((batch for batch in TIMM_BATCHES if batch > row.batch), default=None)
    return Bracket(row.model, row.batch, failed, result["max_batch"], result["safe_batch"])


def brackets() -> list[Bracket]:
    """Of a seeded sample of the whole table, since nothing about memory is fitted to it."""
    return in_parallel(bracket, timm_rows.traced(timm_rows.shuffled(timm_rows.TRAINING), 60))
