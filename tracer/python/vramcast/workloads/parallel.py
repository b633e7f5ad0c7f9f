"""A built-in workload's model on the GPU, or on several."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from vramcast import launcher
from vramcast.libraries.plain_loops import blocks_of
from vramcast.workloads import groups
from vramcast.workloads.options import Options
from vramcast.workloads.weightless import move_to_gpu


def _sharded(model: nn.Module, options: Options) -> nn.Module:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard

    offloads = options.offloads
    settings: dict[str, Any] = {
        "mesh": DeviceMesh.from_group(groups.replica_group(options), "cuda"),
        "offload_policy": CPUOffloadPolicy() if offloads else OffloadPolicy(),
    }
    if options.stages > 1:
        settings["reshard_after_forward"] = False  # or each micro-batch would gather them again
    for block in (*blocks_of(model), model):
        fully_shard(block, **settings)
    # to_empty() would leave the buffers without their values.
    buffers = {name: one for name, one in model.named_buffers() if not one.is_meta}
    model.to_empty(device="cpu" if offloads else "cuda")
    for name, values in buffers.items():
        buffer = model.get_buffer(name).copy_(values)
        buffer.data = buffer.cuda()
    return model


def place(model: nn.Module, options: Options) -> nn.Module:
    """Returns the module to call."""
    parallel = options.parallel
    if parallel != "dp" and not launcher.world():
        if parallel is not None:
            launcher.refuse(f"--parallel {parallel} takes --world, not --devices")
        move_to_gpu(model)
        return model
    if parallel == "dp":
        if launcher.world() > torch.cuda.device_count():
            launcher.refuse(f"DataParallel on so many cards needs --devices {launcher.world()}")
        move_to_gpu(model)
        return nn.DataParallel(model)
    device = groups.join()
    is_split = options.tensor_parts * options.stages > 1
    if is_split and groups.replica_count(options) == 1:
        move_to_gpu(model)
        return model
    if parallel == "fsdp":
        return _sharded(model, options)
    move_to_gpu(model)
    group = groups.replica_group(options)
    return nn.parallel.DistributedDataParallel(model, device_ids=[device], process_group=group)
