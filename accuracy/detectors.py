"""Two users' reports about detection models, with the packages that are nearest to their code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from comparison import Row, device_row
from tracing import MIB, OLDER_PYTHON, TRACES, in_parallel, simulate, trace

# Both reports are from before lazy loading.
OLD_CUDA = ("--cuda", "11.3")


@dataclass(frozen=True)
class Report:
    """A column of zylo117/Yet-Another-EfficientDet-Pytorch#673, in MiB on a 2080 Ti."""

    model: str
    size: int
    at_batch_1: int
    largest_batch: int | None = None
    at_largest: int = 0


REPORTS = (
    Report("tf_efficientdet_d0", 512, 1326, 17, 10132),
    Report("tf_efficientdet_d1", 640, 2068, 7, 9768),
    Report("tf_efficientdet_d2", 768, 2840, 4, 9002),
    Report("tf_efficientdet_d3", 896, 4824, 2, 8738),
    Report("tf_efficientdet_d4", 1024, 7844),
    Report("yolov5s", 640, 1686, 56, 10054),
    Report("yolov5m", 640, 2010, 29, 10228),
    Report("yolov5l", 640, 2528, 17, 10170),
    Report("yolov5x", 640, 3168, 11, 10254),
)
# fcakyon/yolov5-pip#137: the gigabytes reserved at batch 1, 2, 4, 8 and 16, and the batch picked.
AUTOBATCH_RESERVED = (2.861, 5.083, 9.240, None, None)
AUTOBATCH_PICKED = 3


@dataclass(frozen=True)
class Prediction:
    """For one report."""

    report: Report
    at_batch_1: Row
    at_largest: Row | None
    largest_batch: int
    each_sample: list[float]  # MiB allocated: in all, and for an EfficientDet then without its loss


def each_sample(path: Path) -> float:
    """The MiB that one more adds to the allocated peak."""
    few, more = (simulate(path, "--bs", batch, "--memory", "1TiB") for batch in (4, 8))
    return float(more["peak_allocated_bytes"] - few["peak_allocated_bytes"]) / 4 / MIB


def predict(report: Report) -> Prediction:
    """From one trace at batch 2."""
    program = "yolo.py" if report.model.startswith("yolo") else "efficientdet.py"
    settings = {"model": report.model, "size": report.size, "batch": 2, "classes": 80}
    path = trace(program, settings, "2080ti", python=OLDER_PYTHON)
    paths = [path]
    if program == "efficientdet.py":
        paths.append(trace(program, settings | {"network_alone": True}, "2080ti", (), OLDER_PYTHON))

    def at(batch: int, measured: int) -> Row:
        result = simulate(path, "--bs", batch, *OLD_CUDA)
        short = f"{-result['margin_bytes'] // MIB:,} short" if result["oom"] else ""
        return device_row(report.model, result, measured, note=short)

    return Prediction(
        report,
        at(1, report.at_batch_1),
        at(report.largest_batch, report.at_largest) if report.largest_batch else None,
        simulate(path, "--max-batch", *OLD_CUDA)["max_batch"],
        [each_sample(one) for one in paths],
    )


def smaller_model() -> list[Prediction]:
    """Why does the smaller model need more?"""
    return in_parallel(predict, REPORTS)


@dataclass(frozen=True)
class FourGpus:
    """What AutoBatch sees on the virtual device, and the largest batch of the real job."""

    reserved: list[float | None]
    picked: int
    limits: dict[str, Any]  # a result of `simulate --max-batch`, by how the GPUs are used


def four_gpus() -> FourGpus:
    """YOLOv5l6 with one class, at 1280 pixels, on K80s."""
    settings = {"model": "hub/yolov5l6", "size": 1280, "classes": 1}
    answer = TRACES / "autobatch.json"
    flags = ("--enforce", "--steps", "all", "--keep", str(answer))
    trace("yolo.py", settings | {"answer": str(answer)}, "k80", flags, OLDER_PYTHON)
    path = trace("yolo.py", settings | {"batch": 2}, "k80", python=OLDER_PYTHON)
    uses = {
        "one GPU": (),
        "DataParallel": ("--parallel", "dp", "--world", 4),
        "DDP": ("--parallel", "ddp", "--world", 4),
    }
    limits = {use: simulate(path, "--max-batch", *OLD_CUDA, *how) for use, how in uses.items()}
    return FourGpus(**json.loads(answer.read_text()), limits=limits)
