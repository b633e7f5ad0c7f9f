"""Every command and Python call, cold and warm, on two models that nothing else here measures."""

import os
import sys
import tempfile
from pathlib import Path

from measuring import BIN, ROOT, measure, report

SMALL = ("torchvision:regnet_y_400mf", "--bs", "32")
LARGE = ("hf:qwen2.5-7b", "--bs", "2")
# A card on which each runs out of memory, so that there is advice to look for.
QUESTIONS = {SMALL: ("t4", 1024), LARGE: ("h200", 4)}
MESSAGE = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
    "capacity of 14.57 GiB of which 1.10 GiB is free."
)


def _commands(model: tuple[str, str, str]) -> dict[str, list[str | Path]]:
    gpu, batch = QUESTIONS[model]
    asked = ["t.vtrace", "--gpu", gpu, "--bs", str(batch)]
    words = {
        "trace run": ["trace", "run", *model, "--gpu", gpu, "-o", "t.vtrace"],
        "trace info": ["trace", "info", "t.vtrace"],
        "trace events": ["trace", "events", "t.vtrace"],
        "trace export": ["trace", "export", "t.vtrace", "--to", "snapshot", "-o", "t.pickle"],
        "trace import": ["trace", "import", "t.pickle", "-o", "imported.vtrace"],
        "simulate": ["simulate", *asked],
        "simulate --max-batch": ["simulate", "t.vtrace", "--gpu", gpu, "--max-batch"],
        "explain": ["explain", *asked],
        "diff": ["diff", "t.vtrace", "t.vtrace"],
        "advise": ["advise", *asked],
        "report": ["report", *asked, "-o", "t.html"],
        "search": ["search", *model, "--gpu", gpu, "--max", "bs"],
    }
    calls = {
        "vramcast.simulate": f"simulate('t.vtrace', gpu={gpu!r}, bs={batch})",
        "vramcast.advise": f"advise('t.vtrace', gpu={gpu!r}, bs={batch})",
    }
    commands: dict[str, list[str | Path]] = {}
    for name, one in words.items():
        commands[name] = [BIN / "vramcast", *one]
    for name, call in calls.items():
        commands[name] = [BIN / "python", "-c", f"import vramcast; vramcast.{call}"]
    return commands


def _cold_and_warm(command: list[str | Path], folder: str, probes: Path) -> tuple[float, float]:
    """A cold cache has only the probe, as a wheel's has."""
    expect = (0, 1) if "--gpu" in command else 0  # 1 is for `oom`
    path = f"{BIN}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, "probe").symlink_to(probes)
        cold, warm = (
            measure(command, folder, expect, VRAMCAST_CACHE=cache, PATH=path).seconds
            for _ in range(2)
        )
    return cold, warm


def command_speed(folder: str) -> list[bool]:
    """Each against importing PyTorch. What does not run the program should cost about that."""
    importing = min(measure([sys.executable, "-c", "import torch"], folder).seconds for _ in "abc")
    print(f"import torch: {importing:.2f} s")
    probes = Path(os.environ.get("VRAMCAST_CACHE", Path.home() / ".cache/vramcast"), "probe")
    Path(folder, "error.txt").write_text(MESSAGE)
    suite = ROOT / "examples/benchmark_suite/vramcast.toml"
    others: dict[str, list[str | Path]] = {
        "gpus": [BIN / "vramcast", "gpus"],
        "diagnose": [BIN / "vramcast", "diagnose", "error.txt"],
        "doctor": [BIN / "vramcast", "doctor"],
        "check": [BIN / "vramcast", "check", suite],
        "import vramcast": [BIN / "python", "-c", "import vramcast"],
    }
    met = []
    for size, commands in (("small", _commands(SMALL)), ("large", _commands(LARGE)), ("", others)):
        for name, command in commands.items():
            cold, warm = _cold_and_warm(command, folder, probes)
            figure = f"{cold:.2f} s cold, {warm:.2f} s warm = {warm / importing:.2f}"
            limit = 20 if name in ("trace run", "search", "check") else 3
            what = f"{name} / import torch {size}"
            met.append(report(what, figure, f"at most {limit}", cold <= limit * importing))
    return met
