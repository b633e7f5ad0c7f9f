"""How long `advise` takes to find a plan, against tracing the same job."""

import json
import statistics
from pathlib import Path

from measuring import BIN, ROOT, measure, report
from report_speed import DEEP_MODEL

ROUNDS = 3
SHARES = (0.8, 0.6, 0.45)
UNET: list[str | Path] = ["--", BIN / "python", ROOT / "tests/programs/unet.py", "{bs}"]
# Those of docs/planners.md.
MODELS: dict[str, list[str | Path]] = {
    "yolov3": ["yolov3", "--bs", "36"],
    "resnet50": ["torchvision:resnet50", "--bs", "200"],
    "efficientnet_b4": ["torchvision:efficientnet_b4", "--bs", "30"],
    "unet": ["--bs", "40", *UNET],
    "vit_b_16": ["torchvision:vit_b_16", "--bs", "150"],
    "gpt2": ["hf:gpt2", "--bs", "11"],
}
LARGEST = ["hf:llama2-70b", "--bs", "4", "--parallel", "fsdp", "--world", "64"]


def _trace(folder: str, gpu: str, arguments: list[str | Path]) -> float:
    command: list[str | Path] = [
        BIN / "trace",
        "run",
        "--once",
        "--gpu",
        gpu,
        "-o",
        "planned.vtrace",
        *arguments,
    ]
    return measure(command, folder).seconds


def _plan(folder: str, *flags: str) -> tuple[float, bool]:
    """The seconds of the whole command, and whether it found a plan within its time."""
    command: list[str | Path] = [BIN / "vramcast", "advise", "planned.vtrace", "--same-results"]
    command += ["--time-limit", "600", "--json", *flags]
    runs = [measure(command, folder, expect=(0, 1)) for _ in range(ROUNDS)]
    advice = json.loads(runs[0].output)
    has_plan = any(one["plan"] and one["fits"] for one in advice["options"])
    return statistics.median(run.seconds for run in runs), has_plan and not advice["timed_out"]


def _against_tracing(name: str, folder: str) -> bool:
    """The slowest of the budgets."""
    tracing = statistics.median(_trace(folder, "a100-40gb", MODELS[name]) for _ in range(ROUNDS))
    plain = measure([BIN / "simulate", "planned.vtrace", "--json"], folder).output
    peak = json.loads(plain)["results"][0]["peak_device_bytes"]
    planning = max(_plan(folder, "--memory", str(int(peak * share)))[0] for share in SHARES)
    figure = f"{planning:.2f} / {tracing:.2f} s = {planning / tracing:.2f}"
    return report(f"planning / tracing, {name}", figure, "under 1", planning < tracing)


def _on_a_long_trace(folder: str) -> bool:
    tracing: list[str | Path] = ["--bs", "16", "--steps", "all", "--", BIN / "python"]
    _trace(folder, "a100-40gb", [*tracing, "-c", DEEP_MODEL])
    question = ["planned.vtrace", "--gpu", "2080ti", "--bs", "32"]
    run = measure([BIN / "vramcast", "advise", *question], folder)
    figure = f"{run.seconds:.1f} s ({run.cpu_seconds:.1f} of CPU), {run.peak_bytes / 2**30:.2f} GiB"
    is_met = run.seconds < 10 and run.peak_bytes < 2**30
    return report("advise, a million events", figure, "under 10 s and 1 GiB", is_met)


def planning_speed(folder: str) -> list[bool]:
    """Six models of about 20 GiB, and a rank of Llama 2 70B that must fit an H100."""
    met = [_against_tracing(name, folder) for name in MODELS]
    met.append(_on_a_long_trace(folder))
    tracing = _trace(folder, "h100", [*LARGEST])
    planning, has_plan = _plan(folder)
    figure = f"{planning:.1f} / {tracing:.1f} s = {planning / tracing:.2f}"
    is_met = has_plan and planning <= 10 * tracing
    return [*met, report("planning / tracing, 70B", figure, "at most 10", is_met)]
