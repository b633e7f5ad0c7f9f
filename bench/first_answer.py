"""From a fresh install of the wheel, the first answer against later ones."""

import statistics
import sys
import sysconfig
from pathlib import Path

from measuring import ROOT, measure, report

LATER_ROUNDS = 3


def first_answer(folder: str) -> list[bool]:
    """The environment borrows this PyTorch, and has a cache of its own."""
    wheels = sorted(ROOT.glob("dist/vramcast-*manylinux*.whl"))
    if not wheels:
        return [
            report("first answer / a later one", "run `make wheel` first", "at most 1.5", False)
        ]
    prefix = Path(folder, "fresh")
    measure([sys.executable, "-m", "venv", "--without-pip", prefix], folder)
    pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
    measure([*pip, "install", "--no-index", wheels[-1]], folder)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "pytorch.pth").write_text(sysconfig.get_path("purelib"))
    command: list[str | Path] = [prefix / "bin/trace", "run", "yolov3", "--bs", "16", "--gpu", "t4"]
    first, *rest = (
        measure(command, folder, VRAMCAST_CACHE=str(prefix / "cache")).seconds
        for _ in range(1 + LATER_ROUNDS)
    )
    later = statistics.median(rest)
    figure = f"{first:.2f} / {later:.2f} s = {first / later:.2f}"
    return [report("first answer / a later one", figure, "at most 1.5", first <= 1.5 * later)]
