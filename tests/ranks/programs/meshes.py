"""One attention block on a mesh. The first word is tensor, context, hsdp, ring or graph."""

import contextlib

import torch
import torch.distributed as dist
from common import RANK, WORDS, WORLD, train
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel
from torch.nn.attention import SDPBackend, sdpa_kernel

WIDTH, LENGTH = 2048, 4096


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))

    def forward(self, states):
        heads = self.inner(states).unflatten(-1, (-1, 128)).transpose(1, 2)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return self.outer(mixed.transpose(1, 2).flatten(2))


model = Block().to("cuda", torch.bfloat16)
mesh = init_device_mesh("cuda", (WORLD // 4, 4), mesh_dim_names=("outer", "inner"))
if WORDS[0] == "tensor":
    plan = {"inner": parallel.ColwiseParallel(), "outer": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh["inner"], plan)
elif WORDS[0] == "hsdp":
    fully_shard(model, mesh=mesh)
total = torch.ones(1 << 24, device="cuda")
if WORDS[0] == "graph":
    dist.all_reduce(total)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(total)


def one_pass():
    states = torch.empty(2, LENGTH, WIDTH, device="cuda", dtype=torch.bfloat16)
    within = contextlib.nullcontext()
    if WORDS[0] == "context":
        from torch.distributed.tensor.experimental import context_parallel

        within = context_parallel(
            mesh["inner"], buffers=[states], buffer_seq_dims=[1], no_restore_buffers={states}
        )
    elif WORDS[0] == "ring":
        sending = dist.P2POp(dist.isend, states, (RANK + 1) % WORLD)
        receiving = dist.P2POp(dist.irecv, torch.empty_like(states), (RANK - 1) % WORLD)
        for work in dist.batch_isend_irecv([sending, receiving]):
            work.wait()
    elif WORDS[0] == "graph":
        graph.replay()
    with within:
        model(states).sum().backward()


train(model.parameters(), one_pass)
