"""What the host takes for an operator and for a launch, from real profiles."""

import gzip
import itertools
import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from tables import DATA

# Eager programs with enough kernels to tell.
PROFILES = (
    "a100-part-fwd-b128-mem",
    "a100-resnet-ddp",
    "h100-bert-small-mem",
    "h100-qwen1.5-0.5b-mem",
    "h100-vit-base-mem",
    "v100-resnet-train-ns",
    "v100-resnet50-train-mem",
)
# A longer pause between two launches is a wait, and not work.
LONGEST_US = 1000


def events_in(path: Path, *categories: str) -> list[Any]:
    """In order of their start."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    chosen = (one for one in events if str(one.get("cat")).lower() in categories and "dur" in one)
    return sorted(chosen, key=lambda one: float(one["ts"]))


def host_times_in(path: Path) -> tuple[float, float]:
    """The line through the time between two launches, against the operators begun in between."""
    launches = np.array(
        [
            float(one["ts"])
            for one in events_in(path, "cuda_runtime", "runtime", "cuda_driver")
            if "Launch" in one["name"]
        ]
    )
    starts = [float(one["ts"]) for one in events_in(path, "cpu_op", "operator")]
    pauses, operators = np.diff(launches), np.diff(np.searchsorted(starts, launches))
    is_work = pauses < LONGEST_US
    line = least_squares(
        lambda costs: costs[0] + costs[1] * operators[is_work] - pauses[is_work],
        [5, 5],
        bounds=(0, np.inf),
        loss="soft_l1",
    )
    return float(line.x[0]), float(line.x[1])


def kernel_gap_in(path: Path) -> float:
    """The shortest tenth of the gaps in a stream are between kernels that were both waiting."""
    gaps = (
        float(later["ts"]) - float(earlier["ts"]) - float(earlier["dur"])
        for earlier, later in itertools.pairwise(events_in(path, "kernel"))
        if earlier["tid"] == later["tid"]
    )
    return statistics.quantiles((gap for gap in gaps if gap >= 0), n=10)[0]


def fit_host() -> dict[str, float]:
    """The medians over the profiles, each of which is from another machine."""
    paths = [DATA / "kineto" / f"{name}.pt.trace.json.gz" for name in PROFILES]
    launches, operators = zip(*map(host_times_in, paths), strict=True)
    return {
        "launch_us": statistics.median(launches),
        "operator_us": statistics.median(operators),
        "kernel_gap_us": statistics.median(map(kernel_gap_in, paths)),
    }
