"""What a cluster's verdict costs against one of its ranks, and a cold compile with no machine code
against one with."""

import json
import os
from pathlib import Path

from measuring import BIN, ROOT, measure, report

MOST_RANKS = 4
MOST_GIB = 5
CLUSTER = "hf:llama3-405b --bs 1 --seq 8192 --dtype bf16 --gpu h100 --world 4096 --tp 8 --pp 16"


def _answered(folder: str, *flags: str) -> float:
    trace: list[str | Path] = [BIN / "trace", "run", *CLUSTER.split(), "--parallel", "fsdp"]
    # Each rank is stopped at its share, so an answer shows that all together kept within it.
    limit = ["--host-memory", f"{MOST_GIB * 1024 // min(os.cpu_count() or 1, 3)}MiB"]
    traced = measure([*trace, *limit, *flags, "-o", "cluster.vtrace"], folder)
    asked = measure([BIN / "simulate", "cluster.vtrace", "--json"], folder, expect=(0, 1))
    (result,) = json.loads(asked.output)["results"]
    assert len(result["ranks"]) == (1 if flags else 3)
    assert asked.peak_bytes <= MOST_GIB << 30
    return traced.cpu_seconds + asked.cpu_seconds


def cluster_speed(folder: str) -> list[bool]:
    """With default flags, so with the runs for each rank's laws."""
    one, whole = _answered(folder, "--rank", "0"), _answered(folder)
    figure = f"{whole:.1f} / {one:.1f} s = {whole / one:.2f}, within {MOST_GIB} GiB"
    is_met = whole <= MOST_RANKS * one
    return [report("405B on 4,096 GPUs / one rank", figure, f"at most {MOST_RANKS}", is_met)]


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
