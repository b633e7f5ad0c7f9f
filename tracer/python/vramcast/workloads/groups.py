"""The process groups of a built-in workload, laid out as job/layout.h says."""

from __future__ import annotations

import functools
import os
from typing import Any

import torch
from torch import distributed

from vramcast import launcher
from vramcast.workloads.options import Options


@functools.cache
def join() -> int:
    """Makes this process a rank. Returns its device."""
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    distributed.init_process_group("nccl")
    return device


@functools.cache
def _along(stride: int, size: int) -> Any:
    join()
    if size == launcher.world():
        return distributed.group.WORLD
    first = launcher.rank() - launcher.rank() // stride % size * stride
    return distributed.new_group(list(range(first, first + size * stride, stride)))


def layer_group(options: Options) -> Any:
    """The ranks that have a part of each layer."""
    return _along(1, options.tensor_parts)


def replica_count(options: Options) -> int:
    """How many copies of the model the job has."""
    return launcher.world() // (options.tensor_parts * options.stages)


def replica_group(options: Options) -> Any:
    """The ranks that have the same part of the model, and other data."""
    return _along(options.tensor_parts, replica_count(options))


def stage_group(options: Options) -> Any:
    """One rank of each stage."""
    return _along(launcher.world() // options.stages, options.stages)
