"""A built-in workload's model on the GPU, or on several."""

from __future__ import annotations

import torch
from torch import distributed, nn

from vramcast import launcher
from vramcast.workloads.weightless import move_to_gpu


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The members of the outermost containers, which are a transformer's layers."""
    if isinstance(module, (nn.ModuleList, nn.Sequential)):
        return [one for one in module if next(one.parameters(), None) is not None]
    return [block for child in module.children() for block in _blocks(child)]


def _sharded(model: nn.Module) -> nn.Module:
    from torch.distributed.fsdp import fully_shard

    for block in _blocks(model):
        if not isinstance(block, nn.ModuleList):
            fully_shard(block)
    fully_shard(model)
    # to_empty() would leave the buffers without their values.
    buffers = {name: one for name, one in model.named_buffers() if not one.is_meta}
    model.to_empty(device="cuda")
    for name, values in buffers.items():
        model.get_buffer(name).copy_(values)
    return model


def place(model: nn.Module, parallel: str | None) -> nn.Module:
    """Returns the module to call."""
    if parallel != "dp" and not launcher.world():
        if parallel is not None:
            launcher.refuse(f"--parallel {parallel} takes --world, not --devices")
        move_to_gpu(model)
        return model
    if parallel == "dp":
        move_to_gpu(model)
        return nn.DataParallel(model)
    distributed.init_process_group("nccl")
    torch.cuda.set_device(0)
    if parallel == "fsdp":
        return _sharded(model)
    move_to_gpu(model)
    return nn.parallel.DistributedDataParallel(model, device_ids=[0])
