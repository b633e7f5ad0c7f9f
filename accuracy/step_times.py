"""The tables of step time. Nothing here was used in fitting."""

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import tomllib

import timm_rows
from comparison import Comparison, Row, time_row
from kernel_model import KernelModel
from operator_tables import OPERATOR_TABLES, take_operators
from tables import CARDS, DATA, Record, records
from tracing import ROOT, in_parallel, simulate, trace

# The rest of each configuration is how the model is built.
NOT_CONFIGURATION = ("architectures", "model_type", "torch_dtype", "transformers_version")
TORCHVISION_MODELS = ("densenet121", "mnasnet1_0", "resnet18", "resnet50", "resnet152", "vgg16")


def timm(table: str, name: str, count: int, target: float | None) -> Comparison:
    """Of the families that were held out."""

    def row(traced: tuple[timm_rows.TimmRow, Path]) -> Row:
        one, path = traced
        return time_row(f"{one.model}, batch {one.batch}", simulate(path), one.step_ms)

    return Comparison(name, "ms", in_parallel(row, timm_rows.held_out(table, count)), target)


def from_shared_traces(jobs: list[tuple[dict[str, Any], str, int, str, float]]) -> list[Row]:
    """Each job has its settings, card, batch, label and time. Those alike share one trace."""
    kinds = {json.dumps(settings): settings for settings, *_ in jobs}
    paths = in_parallel(
        lambda settings: trace("train.py", settings, "a100-80gb", ["--steps", "all"]),
        kinds.values(),
    )
    path_of = dict(zip(kinds, paths, strict=True))

    def row(job: tuple[dict[str, Any], str, int, str, float]) -> Row:
        settings, card, batch, label, measured = job
        result = simulate(path_of[json.dumps(settings)], "--gpu", card, "--bs", batch)
        return time_row(f"{label}, batch {batch}, {card}", result, measured)

    return in_parallel(row, jobs)


def transformers() -> Comparison:
    """Each model is traced at batch 2 on an A100, and predicted for the other cards and batches."""
    configs = json.loads((DATA / "tables/time_transformers_configs.json").read_text())

    def settings_of(record: Record) -> dict[str, Any]:
        config = configs[record["model"]]
        kept = {key: value for key, value in config.items() if key not in NOT_CONFIGURATION}
        return {
            "model": f"transformers.{config['architectures'][0]}",
            "config": kept | {"attn_implementation": "eager", "decoder_start_token_id": 0},
            "batch": 2,
            "size": int(record["seq_len"]),
            "trains": record["mode"] == "train",
            "has_loss": record["mode"] == "train",
            "steps": 2,
        }

    jobs = [
        (
            settings_of(one),
            CARDS[one["gpu"]],
            int(one["batch_size"]),
            f"{one['model']}, {one['mode']}, {one['seq_len']} tokens",
            float(one["total_ms"]),
        )
        for one in records("time_transformers")
    ]
    return Comparison("Transformers, 7 cards", "ms", from_shared_traces(jobs), 0.15)


def resnet50() -> Comparison:
    """Runs that differ only in their data or their repetition count once, by their median."""
    runs: defaultdict[tuple[str, str, int, str], list[float]] = defaultdict(list)
    for one in records("time_lambda"):
        if one["model"] == "resnet50" and one["gpu"] in CARDS and one["step_ms_derived"]:
            release = ".".join(one["torch"].split(".")[:2])
            key = (CARDS[one["gpu"]], one["precision_label"], int(one["batch_size"]), release)
            runs[key].append(float(one["step_ms_derived"]))
    common = {
        "model": "torchvision.resnet50",
        "batch": 64,
        "size": 224,
        "optimizer": "SGD",
        "optimizer_options": {"momentum": 0.9},
        "tf32": True,
    }
    precisions = {"FP32": {}, "AMP": {"autocast": "float16"}, "FP16": {"weights": "float16"}}
    jobs = [
        (
            common | precisions[precision],
            card,
            batch,
            f"{precision}, PyTorch {release}",
            statistics.median(times),
        )
        for (card, precision, batch, release), times in runs.items()
    ]
    return Comparison("ResNet-50, Lambda", "ms", from_shared_traces(jobs), 0.25)


def small_batches() -> Comparison:
    """Mostly bound by launches, and so by hosts of which the table says nothing."""
    jobs = [
        (
            {
                "model": f"torchvision.{one['model']}",
                "batch": 12,
                "size": 224,
                "weights": "float32" if one["precision"] == "fp32" else "float16",
                "steps": 2,
            },
            CARDS[one["gpu_dir"]],
            12,
            f"{one['model']}, {one['precision'][:4]}",
            float(one["median_ms"]),
        )
        for one in records("time_torchvision")
        if one["gpu_dir"] in CARDS and one["model"] in TORCHVISION_MODELS
    ]
    return Comparison("torchvision at batch 12", "ms", from_shared_traces(jobs))


def operators() -> Comparison:
    """The authors' test split, three of whose cards are not in the training split."""
    model = KernelModel()
    taken = [take_operators(model, table, "test") for table in OPERATOR_TABLES]
    cases = [case for labels, seconds in taken for case in zip(labels, seconds, strict=True)]
    predicted = model.predict(tomllib.loads((ROOT / "simulator/timing/fitted.toml").read_text()))
    rows = [
        Row(label, 1e3 * seconds, 1e3 * measured)
        for (label, measured), seconds in zip(cases, predicted, strict=True)
    ]
    return Comparison("Single operators, 8 cards", "ms", rows)


def all_comparisons() -> list[Comparison]:
    """Those with targets first."""
    return [
        timm(timm_rows.TRAINING, "timm training, 3090", 100, 0.15),
        transformers(),
        resnet50(),
        timm(timm_rows.INFERENCE, "timm inference, 4090", 40, None),
        small_batches(),
        operators(),
    ]
