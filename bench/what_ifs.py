"""What a what-if costs, against tracing the changed program."""

import statistics
from pathlib import Path

from measuring import BIN, measure, report

ROUNDS = 5
MODELS = ("yolov3", "torchvision:resnet50", "hf:gpt2")
CHANGES = (
    "--amp bf16",
    "--checkpoint every:1",
    "--freeze *.bias",
    "--optimizer sgd-momentum",
    "--accumulate 4",
    "--cuda-graphs whole",
    "--cuda-graphs alternate",
    "--parallel ddp --world 4",
    "--parallel fsdp --world 4",
    "--parallel dp --world 4",
)


def _trace(folder: str, *arguments: str) -> float:
    command: list[str | Path] = [
        BIN / "trace",
        "run",
        "--once",
        "--bs",
        "16",
        "--gpu",
        "h200",
        *arguments,
    ]
    return measure(command, folder).seconds


def _against_tracing(model: str, change: str, folder: str) -> bool:
    """Both with cuDNN's answers and the probe in the cache."""
    asked: list[str | Path] = [BIN / "simulate", "base.vtrace", *change.split()]
    runs = [measure(asked, folder) for _ in range(1 + ROUNDS)][1:]
    ours = statistics.median(run.seconds for run in runs)
    theirs = _trace(folder, model, "-o", "again.vtrace", *change.split())
    figure = f"{theirs:.2f} / {ours:.3f} s = {theirs / ours:.0f}"
    return report(
        f"{model.rpartition(':')[2]} {change}", figure, "at least 20", theirs >= 20 * ours
    )


def what_if_speed(folder: str) -> list[bool]:
    """Each kind of change, on a detector, a classifier and a language model."""
    met = []
    for model in MODELS:
        _trace(folder, model, "-o", "base.vtrace")
        # Its loss cannot be captured.
        changes = [one for one in CHANGES if (model, one) != ("yolov3", "--cuda-graphs whole")]
        met += [_against_tracing(model, change, folder) for change in changes]
    return met
