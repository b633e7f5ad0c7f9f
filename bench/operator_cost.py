"""Trains a workload whenever it is given a line, and answers with the seconds for each operator.

Usage, under `trace run`: operator_cost.py plain|profiled WORKLOAD. It is traced if `trace run`
is left to do so. Programs that take turns in this way meet the same drift in the machine's speed.
"""

import contextlib
import sys

import torch
from step_time import median_seconds
from torch import profiler

from vramcast.workloads.catalogue import find_workload
from vramcast.workloads.options import Options
from vramcast.workloads.training import Trainer


def main() -> None:
    """The profiler is timed while it records; what it does once it is stopped is left out."""
    mode, name = sys.argv[1:]
    options = Options(16)
    step = Trainer(find_workload(name)(options), options).step
    step()
    with torch.autograd.profiler.profile() as counted:
        step()
    operators = len(counted.function_events)
    everything = profiler.profile(
        activities=[profiler.ProfilerActivity.CPU],
        record_shapes=True,
        profile_memory=True,
        with_stack=True,
    )
    with everything if mode == "profiled" else contextlib.nullcontext():
        for _ in sys.stdin:
            print(median_seconds(step, 3) / operators, flush=True)


if __name__ == "__main__":
    main()
