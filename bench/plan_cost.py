"""What keeping gradients exact costs the host: a plan against torch.utils.checkpoint.

Both recompute every block of the same model. They run on the virtual device with no probe, where a
kernel takes no time, so a step's time is all the host's. Steps take turns within one process.
"""

import json
import statistics
import sys
import time
from pathlib import Path

from measuring import BIN, measure, report

TURNS = 30
BLOCKS = {
    "torchvision:resnet50": "Bottleneck",
    "torchvision:vit_b_16": "EncoderBlock",
    "hf:gpt2": "GPT2Block",
}


def _step_seconds(name: str) -> dict[str, float]:
    """Medians, of the time on the CPU of all threads."""
    import vramcast
    from vramcast import model_changes
    from vramcast.workloads.catalogue import find_workload
    from vramcast.workloads.options import Options
    from vramcast.workloads.training import Trainer

    options, steps = Options(2), {}
    for way in ("plain", "checkpoint", "plan"):
        workload = find_workload(name)(options)
        model = workload.model
        steps[way] = Trainer(workload, options).step
        if way == "checkpoint":
            model_changes.Change(model, (), [BLOCKS[name]])
        if way == "plan":
            kinds = {path: type(one).__name__ for path, one in model.named_modules()}
            paths = [path for path, kind in kinds.items() if kind == BLOCKS[name]]
            runs = [{"do": "recompute", "modules": [path]} for path in paths]
            vramcast.apply(model, {"model": {"class": kinds[""]}, "runs": runs})
    times: dict[str, list[float]] = {way: [] for way in steps}
    for _ in range(TURNS):
        for way, step in steps.items():
            start = time.process_time()
            step()
            times[way].append(time.process_time() - start)
    return {way: statistics.median(all_times) for way, all_times in times.items()}


def plan_cost(folder: str) -> list[bool]:
    """One line for each model."""
    met = []
    for name in BLOCKS:
        command: list[str | Path] = [
            BIN / "trace",
            "run",
            "--steps",
            "3",
            "--once",
            "--gpu",
            "a100-40gb",
            "--",
        ]
        command += ["env", "-u", "VRAMCAST_RUN", BIN / "python", __file__, name]
        seconds = json.loads(measure(command, folder, expect=2).output)  # 2: nothing was recorded
        plain, checkpoint, plan = (1000 * one for one in seconds.values())
        figure = f"{plan:.0f} / {checkpoint:.0f} ms = {plan / checkpoint:.2f}; plain {plain:.0f} ms"
        is_met = plan < 1.02 * checkpoint
        met.append(report(f"plan / checkpoint, {name}", figure, "under 1.02", is_met))
    return met


if __name__ == "__main__":
    print(json.dumps(_step_seconds(sys.argv[1])))
