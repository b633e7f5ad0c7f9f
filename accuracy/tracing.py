"""Traces the programs that others measured, and asks `simulate` about them."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("VRAMCAST_BIN", ROOT / ".venv/bin"))
TRACES = ROOT / "build/accuracy/traces"
OLDER_PYTHON = ROOT / "build/older-frameworks/bin/python"
MIB = 1 << 20

Item = TypeVar("Item")
Result = TypeVar("Result")


class TraceError(RuntimeError):
    """The program did not run to its end."""


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """In the order of the items."""
    with ThreadPoolExecutor(int(os.environ.get("JOBS", "2"))) as pool:
        return list(pool.map(work, items))


def trace(
    program: str,
    settings: dict[str, Any],
    gpu: str,
    flags: Iterable[str] = (),
    python: Path | str = sys.executable,
) -> Path:
    """A program of accuracy/programs reads its settings as JSON."""
    command = [str(python), str(ROOT / "accuracy/programs" / program), json.dumps(settings)]
    options = ["--gpu", gpu, *flags]
    if "batch" in settings:
        options += ["--bs", str(settings["batch"])]
    name = repr((program, settings, options, str(python)))
    return trace_once(name, [*options, "--", *command])


def trace_once(name: str, arguments: list[str]) -> Path:
    """With these arguments of `trace run`, unless there is a trace of that name."""
    path = TRACES / f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.vtrace"
    if path.exists():
        return path
    TRACES.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    # PyTorch kept cuBLAS's workspace between calls when all of these were measured.
    environment = {**os.environ, "TORCH_CUBLAS_WORKSPACE_CACHE": "1", "OMP_NUM_THREADS": "1"}
    environment["USE_HUB_KERNELS"] = "0"
    steps = [] if "--steps" in arguments else ["--steps", "3"]
    run = subprocess.run(
        [BIN / "trace", "run", "--once", *steps, "-o", unfinished, *arguments],
        capture_output=True,
        text=True,
        env=environment,
        cwd=TRACES,
    )
    if run.returncode != 0:
        unfinished.unlink(missing_ok=True)
        raise TraceError(f"{name}:\n{run.stderr[-2000:]}")
    path.with_suffix(".out").write_text(run.stdout)
    return unfinished.rename(path)


def counters(path: Path) -> dict[str, float]:
    """PyTorch's own, in MiB, as the traced program printed them last."""
    found = json.loads(path.with_suffix(".out").read_text().splitlines()[-1])
    return {name: count / MIB for name, count in found.items()}


def ask(*arguments: object) -> Any:
    """What a command of vramcast answers."""
    words = [str(word) for word in (BIN / "vramcast", *arguments, "--json")]
    run = subprocess.run(words, capture_output=True, text=True)
    if run.returncode > 1:
        raise RuntimeError(f"{' '.join(words)}: {run.stderr}")
    return json.loads(run.stdout)


def simulate(path: Path, *flags: object) -> Any:
    """The result for one configuration."""
    (result,) = ask("simulate", path, *flags)["results"]
    return result
