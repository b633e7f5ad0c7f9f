"""Fits the constants of each kind of link to nccl-tests' results, and judges the fit on each system
that it has not seen. Run by itself, it writes simulator/timing/links.toml."""

import ctypes
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from comparison import Comparison, Row
from kernel_model import Numbers, toml_of
from tables import Record, records
from tracing import MIB, ROOT

Constants = dict[str, dict[str, float]]

# In the order of LinkConstants::Kind, each with its family. A kind's constants are its family's,
# times factors of its own that are pulled toward 1. So one that no row shows has its family's.
KINDS = {
    "nvlink3": "nvlink",
    "nvlink4": "nvlink",
    "nvlink5": "nvlink",
    "pcie": "pcie",
    "pcie_across_sockets": "pcie",
    "pcie5_across_sockets": "pcie",
    "through_host": "pcie",
    "network": "network",
}
START = {"base_us": 6.0, "hop_us": 1.0, "share": 0.7, "ends": 0.5, "slower": 0.5, "start_us": 20.0}
PULL = 0.05


@dataclass(frozen=True)
class System:
    """Its makers' rates, in GB/s each way."""

    link: float
    has_switch: bool = False
    network: float = 0


SYSTEMS = {
    "nvidia_a100_sxm": System(300),
    "nvidia_h100_sxm": System(450, has_switch=True),
    "nvidia_h200_sxm": System(450, has_switch=True),
    "nvidia_b200_sxm": System(900, has_switch=True),
    "nvidia_l40s": System(32),
    "nvidia_rtx_pro_6000_server": System(64),
    "aws_p5": System(450, has_switch=True, network=400),
    "alcf_polaris": System(300, network=50),
    "autodl_2080ti": System(16),
    "tinybox_4090": System(32),
}


def _case(row: Record) -> list[float]:
    system, ranks = SYSTEMS[row["system"]], int(row["num_gpus"])
    work = [row["op"] != "all_reduce", int(row["size_bytes"]), ranks, ranks // int(row["nodes"])]
    link = ["nvlink" in row["interconnect"], system.link * 1e9, "no_p2p" not in row["interconnect"]]
    return [*work, *link, system.has_switch, system.network * 1e9]


def _predict(constants: Constants, cases: Numbers) -> Numbers:
    seconds = np.empty(len(cases))
    ctypes.CDLL(str(ROOT / "build/accuracy/liblink_model.so")).predict_collectives(
        toml_of(constants).encode(),
        ctypes.c_void_p(cases.ctypes.data),
        ctypes.c_size_t(len(cases)),
        ctypes.c_void_p(seconds.ctypes.data),
    )
    return seconds


def fit(rows: list[Record]) -> Constants:
    """On the logarithm of time, with a loss that a stray row cannot drag."""
    owners = [*KINDS, *(f"all {family}" for family in dict.fromkeys(KINDS.values()))]
    cases = np.array([_case(row) for row in rows], dtype=float)
    measured = np.array([float(row["time_us"]) / 1e6 for row in rows])

    def constants(changes: Numbers) -> Constants:
        factors = dict(zip(owners, np.exp(changes[1:]).reshape(len(owners), -1), strict=True))
        made = {"switch": {"share": float(np.exp(changes[0]))}}
        for kind, family in KINDS.items():
            values = np.array(list(START.values())) * factors[kind] * factors[f"all {family}"]
            made[kind] = dict(zip(START, values.tolist(), strict=True))
        del made["network"]["ends"]
        return made

    def errors(changes: Numbers) -> Numbers:
        seconds = _predict(constants(changes), cases)
        return np.concatenate([np.log(seconds / measured), PULL * changes])

    start = np.zeros(1 + len(owners) * len(START))
    return constants(least_squares(errors, start, loss="soft_l1", f_scale=0.1).x)


def _measured() -> list[Record]:
    return [row for row in records("collectives", "llm") if row["time_us"]]


def left_out_in_turn() -> list[Comparison]:
    """Long messages, and short ones. Each row's note is its system."""
    found: dict[bool, list[Row]] = {True: [], False: []}
    for system in SYSTEMS:
        own = [row for row in _measured() if row["system"] == system]
        constants = fit([row for row in _measured() if row["system"] != system])
        seconds = _predict(constants, np.array([_case(row) for row in own], dtype=float))
        for row, predicted in zip(own, seconds, strict=True):
            size = int(row["size_bytes"])
            label = f"{system}, {row['num_gpus']} GPUs, {row['op']}, {size:,} B"
            found[size >= 16 * MIB].append(
                Row(label, predicted * 1e6, float(row["time_us"]), note=system)
            )
    return [
        Comparison("Collectives from 16 MiB up", "us", found[True], 0.10),
        Comparison("Collectives below 16 MiB", "us", found[False], 0.25),
    ]


if __name__ == "__main__":
    (ROOT / "simulator/timing/links.toml").write_text(
        "# Written by accuracy/collectives.py; collective_time.h says what each figure is.\n"
        + toml_of(fit(_measured()), digits=3)
    )
