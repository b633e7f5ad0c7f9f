"""Prints what NCCL has taken outside the allocator, as a group of one rank is made and used."""

import json

import torch
import torch.distributed as dist

from turns import wait_for_the_gpu


def outside():
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


wait_for_the_gpu()
values = torch.ones(1 << 20, device="cuda")
result = torch.empty_like(values)
start, taken = outside(), {}
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
taken["unused"] = outside() - start
dist.all_reduce(values)
taken["all_reduce"] = outside() - start
dist.all_to_all_single(result, values)
taken["all_to_all"] = outside() - start
for name in ("second_group", "third_group"):
    dist.all_reduce(values, group=dist.new_group([0]))
    taken[name] = outside() - start
print(json.dumps(taken | {"nccl": torch.cuda.nccl.version()}), flush=True)
dist.destroy_process_group()
