"""Prints the seconds of host time that an operator takes: plain, traced or under torch.profiler.

Usage, under `trace run`: operator_cost.py plain|profiled WORKLOAD. It is traced if `trace run`
is left to do so.
"""

import contextlib
import sys

import torch
from step_time import median_seconds
from torch import profiler

from vramcast.workloads.catalogue import find_workload
from vramcast.workloads.options import Options
from vramcast.workloads.training import Trainer

STEPS = 15


def main() -> None:
    """The profiler is timed while it records; what it does once it is stopped is left out."""
    mode, name = sys.argv[1:]
    options = Options(16)
    step = Trainer(find_workload(name)(options), options).step
    step()
    host = [profiler.ProfilerActivity.CPU]
    everything = profiler.profile(
        activities=host, record_shapes=True, profile_memory=True, with_stack=True
    )
    with everything if mode == "profiled" else contextlib.nullcontext():
        seconds = median_seconds(step, STEPS)
    with torch.autograd.profiler.profile() as counted:  # type: ignore[no-untyped-call]
        step()
    print(seconds / len(counted.function_events))


if __name__ == "__main__":
    main()
