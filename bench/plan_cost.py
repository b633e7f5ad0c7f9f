"""What keeping gradients exact costs the host: a plan against torch.utils.checkpoint.

Both recompute every block of the same model. They run on the virtual device with no probe, where a
kernel takes no time, so a step's time is all the host's. Steps take turns within one process.
Plans of single layers, which have more calls and fewer functions in each, tell the two costs in
rules.toml apart.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from measuring import BIN, measure, report

if TYPE_CHECKING:
    from torch import nn

TURNS = 30
BATCH = 2
ONE_RUN = ("--once", "--gpu", "a100-40gb")
BLOCKS = {
    "torchvision:resnet50": "Bottleneck",
    "torchvision:vit_b_16": "EncoderBlock",
    "hf:gpt2": "GPT2Block",
}
PLANS = ("blocks", "layers", "offloaded")
FORWARD_SHARE = 1 / 3  # of a plain step's host time; step time prices its repetition by itself


def _plan(model: "nn.Module", block: str, way: str) -> dict[str, Any]:
    modules = dict(model.named_modules())
    paths = [path for path, one in modules.items() if type(one).__name__ == block]
    if way != "blocks":
        paths = [
            f"{path}.{name}"
            for path in paths
            for name, one in modules[path].named_modules()
            if next(one.parameters(recurse=False), None) is not None
        ]
    treatment = "offload" if way == "offloaded" else "recompute"
    runs = [{"do": treatment, "modules": [path]} for path in paths]
    return {"model": {"class": type(model).__name__}, "runs": runs}


def _steps(name: str) -> dict[str, dict[str, float]]:
    """For each way: the median time on the CPU of all threads, and what the plan handled."""
    import vramcast
    from vramcast import model_changes, planned_calls
    from vramcast.workloads.catalogue import find_workload
    from vramcast.workloads.options import Options
    from vramcast.workloads.training import Trainer

    options, steps = Options(BATCH), {}
    for way in ("plain", "checkpoint", *PLANS):
        workload = find_workload(name)(options)
        steps[way] = Trainer(workload, options).step
        if way == "checkpoint":
            model_changes.Change(workload.model, (), [BLOCKS[name]])
        if way in PLANS:
            vramcast.apply(workload.model, _plan(workload.model, BLOCKS[name], way))
    times: dict[str, list[float]] = {way: [] for way in steps}
    calls: dict[str, list[int]] = {}
    for _ in range(TURNS):
        for way, step in steps.items():
            calls[way] = []
            planned_calls.listener = calls[way].append
            start = time.process_time()
            step()
            times[way].append(time.process_time() - start)
    return {
        way: {
            "ms": 1000 * statistics.median(times[way]),
            "calls": len(calls[way]),
            "parts": sum(calls[way]),
        }
        for way in steps
    }


def _operators_in_a_step(name: str, folder: str) -> int:
    counts = []
    for steps in ("2", "3"):
        flags = ["--bs", str(BATCH), "--steps", steps, *ONE_RUN, "-o", "step.vtrace"]
        measure([BIN / "trace", "run", name, *flags], folder)
        about = measure([BIN / "trace", "info", "step.vtrace", "--json"], folder).output
        counts.append(int(json.loads(about)["operators"]))
    return counts[1] - counts[0]


def _print_costs(models: list[tuple[dict[str, dict[str, float]], int]]) -> None:
    """In operators, which holds on any host. By least squares of the relative error."""
    rows = []
    for steps, operators in models:
        for way in PLANS:
            repeated = FORWARD_SHARE if way != "offloaded" else 0
            added = operators * (steps[way]["ms"] / steps["plain"]["ms"] - 1 - repeated)
            rows.append([steps[way]["calls"] / added, steps[way]["parts"] / added])
    call, part = np.linalg.lstsq(rows, np.ones(len(rows)))[0]
    errors = " ".join(f"{one - 1:+.0%}" for one in np.array(rows) @ (call, part))
    print(f"call_operators = {call:.0f}, part_operators = {part:.0f}; errors {errors}")


def plan_cost(folder: str) -> list[bool]:
    """One line for each model."""
    met, models = [], []
    for name in BLOCKS:
        command: list[str | Path] = [BIN / "trace", "run", "--steps", "3", *ONE_RUN, "--"]
        command += ["env", "-u", "VRAMCAST_RUN", BIN / "python", __file__, name]
        steps = json.loads(measure(command, folder, expect=2).output)  # 2: nothing was recorded
        models.append((steps, _operators_in_a_step(name, folder)))
        plain, checkpoint, plan = (steps[way]["ms"] for way in ("plain", "checkpoint", "blocks"))
        figure = f"{plan:.0f} / {checkpoint:.0f} ms = {plan / checkpoint:.2f}; plain {plain:.0f} ms"
        is_met = plan < 1.02 * checkpoint
        met.append(report(f"plan / checkpoint, {name}", figure, "under 1.02", is_met))
    _print_costs(models)
    return met


if __name__ == "__main__":
    print(json.dumps(_steps(sys.argv[1])))
