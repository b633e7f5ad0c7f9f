"""What a cluster's verdict costs against one of its ranks, and a cold compile with no machine code
against one with."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from measuring import BIN, ROOT, measure, report

MOST_RANKS = 4
MOST_GIB = 5
CLUSTER = "hf:llama3-405b --bs 1 --seq 8192 --dtype bf16 --gpu h100 --world 4096 --tp 8 --pp 16"


def _proportional_bytes() -> int:
    """Of all that we have started, with pages that forks share counted once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def _cpu_seconds(folder: str, *flags: str) -> float:
    trace: list[str | Path] = [BIN / "trace", "run", *CLUSTER.split(), "--parallel", "fsdp"]
    traced = measure([*trace, *flags, "-o", "cluster.vtrace"], folder)
    asked = measure([BIN / "simulate", "cluster.vtrace", "--json"], folder, expect=(0, 1))
    (result,) = json.loads(asked.output)["results"]
    assert len(result["ranks"]) == (1 if flags else 3)
    return traced.cpu_seconds + asked.cpu_seconds


def _answered(folder: str, *flags: str) -> tuple[float, float]:
    """CPU seconds, and GiB at the peak."""
    most = 0
    with ThreadPoolExecutor(1) as pool:
        seconds = pool.submit(_cpu_seconds, folder, *flags)
        while wait([seconds], timeout=1).not_done:
            most = max(most, _proportional_bytes())
    return seconds.result(), most / (1 << 30)


def cluster_speed(folder: str) -> list[bool]:
    """With default flags, so with the runs for each rank's laws."""
    (whole, gib), (one, _) = _answered(folder), _answered(folder, "--rank", "0")
    name, figure = "405B on 4,096 GPUs", f"{whole:.1f} / {one:.1f} s = {whole / one:.2f}"
    return [
        report(f"{name} / one rank", figure, f"at most {MOST_RANKS}", whole <= MOST_RANKS * one),
        report(f"{name}, host memory", f"{gib:.2f} GiB", f"at most {MOST_GIB}", gib <= MOST_GIB),
    ]


def compile_speed(folder: str) -> list[bool]:
    """--allow-commands has Triton make its machine code. Each run has an empty cache of kernels."""
    program: list[str | Path] = [BIN / "python", ROOT / "bench/compiled_resnet.py"]
    trace: list[str | Path] = [BIN / "trace", "run", "--once", "--steps", "4", "--json"]
    runs = [
        measure([*trace, *flags, "--", *program], folder) for flags in (["--allow-commands"], [])
    ]
    reserved = {json.loads(one.output)["peak_reserved_bytes"] for one in runs}
    whole, outlined = (one.cpu_seconds for one in runs)
    figure = f"{outlined:.1f} / {whole:.1f} s = {outlined / whole:.2f}"
    is_met = outlined <= whole / 2 and len(reserved) == 1
    return [report("a cold compiled ResNet-50 / with machine code", figure, "at most 0.5", is_met)]
