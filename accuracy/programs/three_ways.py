"""A Llama that is split three ways, with the layout and the buffers of nanotron's benchmarks.

Layers are split by tensor and sequence, stages are balanced by their weights' sizes and run as
1F1B, and gradients are added up in fp32. Its settings are its one argument, as JSON.
"""

import collections
import functools
import itertools
import json
import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

given = json.loads(sys.argv[1])
HIDDEN, WIDE, WORDS = given["hidden"], given["intermediate"], given["vocab"]
BATCH, LENGTH, TP, DP, PP = (given[key] for key in ("batch", "seq_len", "tp", "dp", "pp"))
HEADS = given["heads"] // TP

os.environ["NCCL_RUNTIME_CONNECT"] = "0"  # as in the NCCL that PyTorch had in 2024
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.set_default_device("cuda")
torch.set_default_dtype(torch.bfloat16)
RANK = dist.get_rank()
STAGE = RANK // (TP * DP)


def group_along(stride: int, size: int) -> Any:
    first = RANK - RANK // stride % size * stride
    return dist.new_group(list(range(first, first + stride * size, stride))) if size > 1 else None


layer_group, replicas, stages = group_along(1, TP), group_along(TP, DP), group_along(TP * DP, PP)
# nanotron also has one for clipping, one for a tied table, and a communicator for each neighbour.
if TP > 1 and PP > 1:
    dist.new_group([one for one in range(TP * DP * PP) if one // TP % DP == RANK // TP % DP])
for other in (STAGE - 1, STAGE + 1, *[PP - 1 - STAGE] * (given["tied"] and STAGE in (0, PP - 1))):
    if 0 <= other < PP and other != STAGE:
        dist.new_group(sorted([RANK, RANK + (other - STAGE) * TP * DP]))


@functools.cache
def buffer_for(_use: str) -> Tensor:
    return torch.empty(LENGTH, BATCH, HIDDEN, device="cuda")


def gathered(part: Tensor, use: str) -> Tensor:
    if TP == 1:
        return part
    dist.all_gather_into_tensor(buffer_for(use), part.contiguous(), group=layer_group)
    return buffer_for(use)


def scattered(whole: Tensor) -> Tensor:
    if TP == 1:
        return whole
    part = whole.new_empty(LENGTH // TP, BATCH, HIDDEN)
    dist.reduce_scatter_tensor(part, whole, group=layer_group)
    return part


class Product(torch.autograd.Function):
    """By columns it takes a part of the sequence, and by rows it gives one."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, by_columns: bool) -> Tensor:
        context.save_for_backward(states, weight)
        context.by_columns = by_columns
        if by_columns:
            return functional.linear(gathered(states, "input"), weight)
        return scattered(functional.linear(states, weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        states, weight = context.saved_tensors
        if context.by_columns:
            states, whole = gathered(states, "input"), gradient @ weight
            of_states = scattered(whole)
        else:
            gradient = gathered(gradient, "gradient")
            of_states = gradient @ weight
        return of_states, gradient.flatten(0, 1).t() @ states.flatten(0, 1), None


class Scatter(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, whole: Tensor) -> Tensor:
        return scattered(whole)

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Any:
        return gathered(gradient, "gradient").clone() if TP > 1 else gradient


class ShardedLoss(torch.autograd.Function):
    """It shifts a copy of the logits, which then becomes the softmax and the gradient."""

    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        def over_ranks(values: Tensor) -> Tensor:
            if TP > 1:
                dist.all_reduce(values, group=layer_group)
            return values

        shares = (logits - over_ranks(logits.amax(-1, keepdim=True))).exp_()
        total = over_ranks(shares.sum(-1, keepdim=True))
        context.save_for_backward(shares.div_(total))
        return total.log()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return context.saved_tensors[0].mul_(gradient)


class Turn(torch.autograd.Function):
    """Rotary embeddings, in place as FlashAttention's are."""

    @staticmethod
    def forward(_context: Any, heads: Tensor) -> Tensor:
        heads.data.mul_(1.0)
        return heads

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Any:
        return gradient.mul_(1.0)


def weight(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, columns))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.between = nn.RMSNorm(HIDDEN), nn.RMSNorm(HIDDEN)
        self.qkv, self.out = weight(3 * HIDDEN // TP, HIDDEN), weight(HIDDEN, HIDDEN // TP)
        self.gate_up, self.down = weight(2 * WIDE // TP, HIDDEN), weight(HIDDEN, WIDE // TP)

    def attend(self, states: Tensor) -> Any:
        joined = Product.apply(states, self.qkv, True).view(LENGTH, BATCH, 3, HEADS, -1)
        query, key, value = joined.permute(2, 1, 0, 3, 4).contiguous()
        pairs = torch.stack([key, value]).permute(1, 2, 0, 3, 4).contiguous()
        heads = (Turn.apply(query), *Turn.apply(pairs).unbind(2))
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            query, key, value = (one.transpose(1, 2) for one in heads)
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return Product.apply(mixed.transpose(1, 2).flatten(2).transpose(0, 1), self.out, False)

    def feed(self, states: Tensor) -> Any:
        gate, up = Product.apply(states, self.gate_up, True).chunk(2, -1)
        return Product.apply(functional.silu(gate) * up, self.down, False)

    def forward(self, states: Tensor) -> Any:
        states = self.attend(self.before(states)) + states
        return self.feed(self.between(states)) + states


def stages_of_layers() -> list[int]:
    """A stage ends with the layer that takes the sum past its share. The head comes last."""
    costs = [4 * HIDDEN**2 + 3 * WIDE * HIDDEN] * given["layers"] + [WORDS * HIDDEN]
    stage, found = 0, []
    for so_far in itertools.accumulate(costs):
        found.append(stage)
        stage += so_far > sum(costs) * (stage + 1) / PP
    return found


PLACES = stages_of_layers()
LAST = PLACES[-1]


class Stage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table: Any = weight(WORDS // TP, HIDDEN) if STAGE == 0 else None
        self.layers = nn.Sequential(*(Layer() for _ in range(PLACES[:-1].count(STAGE))))
        if STAGE == LAST:
            self.norm = nn.RMSNorm(HIDDEN)
            self.head = self.table if given["tied"] and STAGE == 0 else weight(WORDS // TP, HIDDEN)

    def forward(self, states: Tensor) -> Any:
        if STAGE == 0:
            states = Scatter.apply(functional.embedding(states.t(), self.table))
        states = self.layers(states)
        if STAGE < LAST:
            return states
        return ShardedLoss.apply(Product.apply(self.norm(states), self.head, True).float()).mean()


def send(tensor: Tensor, side: int) -> None:
    dist.send(tensor.detach(), RANK + side * TP * DP, stages)


def receive(side: int) -> Tensor:
    states = torch.empty(LENGTH // TP, BATCH, HIDDEN)
    dist.recv(states, RANK + side * TP * DP, stages)
    return states


model = Stage()
halves: list[Any] = list(model.parameters()) or [weight(1, 1)]  # a stage may be left with nothing
sizes = [one.numel() for one in halves]
shares = [-(-size // DP) for size in sizes] if given["zero_stage"] else sizes
# DistributedDataParallel's buckets, which nanotron has unless the optimizer is sharded.
buckets = [torch.empty_like(one) for one in halves] if DP > 1 and not given["zero_stage"] else []
sums: Any = torch.zeros(sum(sizes), dtype=torch.float)
masters = list(torch.empty(sum(shares), dtype=torch.float).split(shares))  # type: ignore[no-untyped-call]
for master, total in zip(masters, sums.split(sizes), strict=True):
    master.grad = total[: len(master)]
optimizer = torch.optim.AdamW(masters, fused=True)


def forward() -> tuple[Tensor, Any]:
    taken = torch.zeros(BATCH, LENGTH, dtype=torch.long) if STAGE == 0 else receive(-1)
    result = model(taken if STAGE == 0 else taken.requires_grad_())
    if STAGE < LAST:
        send(result, 1)
    return taken, result


def backward(taken: Any, result: Any) -> None:
    result.backward(receive(1) if STAGE < LAST else None)
    for half, total in zip(halves, sums.split(sizes), strict=True):
        total.add_(half.grad.flatten())
        half.grad = None
    if STAGE > 0:
        send(taken.grad, -1)


PASSES = given["passes"] if STAGE <= LAST else 0
AHEAD = min(PP - STAGE - 1, PASSES)
for _ in range(3):
    waiting = collections.deque(forward() for _ in range(AHEAD))
    for index in range(PASSES):
        if index + AHEAD < PASSES:
            waiting.append(forward())
        backward(*waiting.popleft())
    if DP > 1:
        # A reduce-scatter of a list copies it first, and all of these are under way at once.
        for part in [one.clone() for one in sums.split(sizes)] if given["zero_stage"] else [sums]:
            dist.all_reduce(part, group=replicas)
    optimizer.step()
    for half, master in zip(halves, masters, strict=True):
        half.data.view(-1)[: len(master)].copy_(master)
    sums.zero_()
