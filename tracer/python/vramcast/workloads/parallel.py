"""A built-in workload's model on the GPU, or on several."""

from __future__ import annotations

import torch
from torch import distributed, nn

from vramcast import launcher
from vramcast.workloads.weightless import move_to_gpu


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The members of the outermost containers, which are a transformer's layers.

    The simulator picks the same ones from a trace, which has class names but no base classes.
    """
    is_container = type(module).__name__ in ("ModuleList", "Sequential") or "0" in module._modules
    blocks = []
    for child in module.children():
        if not is_container or isinstance(child, (nn.ModuleList, nn.ModuleDict)):
            blocks += _blocks(child)
        elif next(child.parameters(), None) is not None:
            blocks.append(child)
    return blocks


def _sharded(model: nn.Module, *, offloads: bool) -> nn.Module:
    from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard

    policy = CPUOffloadPolicy() if offloads else OffloadPolicy()
    for block in _blocks(model):
        fully_shard(block, offload_policy=policy)
    fully_shard(model, offload_policy=policy)
    # to_empty() would leave the buffers without their values.
    buffers = {name: one for name, one in model.named_buffers() if not one.is_meta}
    model.to_empty(device="cpu" if offloads else "cuda")
    for name, values in buffers.items():
        buffer = model.get_buffer(name).copy_(values)
        buffer.data = buffer.cuda()
    return model


def place(model: nn.Module, parallel: str | None, *, offloads: bool = False) -> nn.Module:
    """Returns the module to call."""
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
    distributed.init_process_group("nccl")
    torch.cuda.set_device(0)
    if parallel == "fsdp":
        return _sharded(model, offloads=offloads)
    move_to_gpu(model)
    return nn.parallel.DistributedDataParallel(model, device_ids=[0])
