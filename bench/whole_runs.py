"""What `--steps auto` and the further runs cost, against three steps, in CPU time."""

import json
import subprocess
from pathlib import Path
from typing import Any

from measuring import BIN, ROOT, Run, measure, report

FEW = ("--steps", "3", "--once")
MOST_BYTES = 20_000_000


def _trace(folder: str, *words: str | Path, **env: str) -> tuple[Run, Any, int]:
    """The run, what it covered, and the size of its trace."""
    path = Path(folder, "whole.vtrace")
    path.unlink(missing_ok=True)
    start: list[str | Path] = [BIN / "trace", "run", "--json", "--gpu", "a100-40gb", "-o", path]
    run = measure([*start, *words], folder, 0, **env)
    return run, json.loads(run.output)["coverage"], path.stat().st_size


def _long_run(kind: str) -> list[str | Path]:
    return ["--bs", "16", "--", BIN / "python", ROOT / "bench/long_runs.py", kind, "{bs}"]


def _ratio(what: str, run: Run, other: Run, most: float, is_whole: bool = True) -> bool:
    ratio = run.cpu_seconds / other.cpu_seconds
    figure = f"{run.cpu_seconds:.1f} / {other.cpu_seconds:.1f} s = {ratio:.2f}"
    figure += "" if is_whole else ", not whole"
    return report(what, figure, f"at most {most}", ratio <= most and is_whole)


def _size(what: str, size: int) -> bool:
    return report(f"its trace, {what}", f"{size / 1e6:.1f} MB", "under 20 MB", size < MOST_BYTES)


def _against_three_steps(kind: str, most: float, folder: str) -> list[bool]:
    _trace(folder, *FEW, *_long_run(kind))  # for the caches
    few = _trace(folder, *FEW, *_long_run(kind))[0]
    whole, coverage, size = _trace(folder, *_long_run(kind))
    is_whole = coverage["reached_end"] and (coverage["validation"] or kind != "trainer")
    return [
        _ratio(f"whole run / three steps, {kind}", whole, few, most, is_whole),
        _size(kind, size),
    ]


def _benchmark(folder: str) -> bool:
    _trace(folder, *FEW, *_long_run("benchmark"))
    with_it, without = (_trace(folder, *FEW, *_long_run(one))[0] for one in ("benchmark", "resnet"))
    return _ratio("with cudnn.benchmark / without", with_it, without, 1.5)


def _ultralytics(folder: str) -> list[bool]:
    write = f"import detection_data; detection_data.write_data_set({folder + '/boxes'!r}, 256, 320)"
    subprocess.run(
        [BIN / "python", "-c", write], cwd=ROOT / "tests/frameworks/programs", check=True
    )
    Path(folder, "Ultralytics").mkdir()
    Path(folder, "Ultralytics/Arial.ttf").touch()  # or it is downloaded
    settings = f"model=yolo11n.yaml data={folder}/boxes/data.yaml epochs=100 batch=16 imgsz=320"
    command: list[str | Path] = [
        BIN / "yolo",
        "train",
        *settings.split(),
        "workers=2",
        "plots=False",
        "amp=False",
    ]
    run, coverage, size = _trace(
        folder, "--bs", "16", "--once", "--", *command, YOLO_CONFIG_DIR=folder, YOLO_OFFLINE="true"
    )
    figure = f"{run.seconds:.0f} s, " + ("to the end" if coverage["reached_end"] else "cut short")
    met = report("100 epochs of ultralytics", figure, "to the end", coverage["reached_end"])
    return [met, _size("ultralytics", size)]


def whole_runs(folder: str) -> list[bool]:
    """The programs are in long_runs.py."""
    return [
        *_against_three_steps("trainer", 4, folder),
        *_against_three_steps("resnet", 2, folder),
        _benchmark(folder),
        *_ultralytics(folder),
    ]
