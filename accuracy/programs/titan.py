"""Llama 3 as torchtitan trained it in 2024 and 2025. Its settings are its one argument, as JSON."""

import collections
import contextlib
import json
import os
import sys
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor, nn
from torch.distributed import fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Replicate, Shard, parallel
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import checkpoint

given = json.loads(sys.argv[1])
HIDDEN, WIDE, WORDS = given["hidden"], given["intermediate"], 128256
WIDTH = HIDDEN // given["heads"]
REPEATS = given["heads"] // given["kv_heads"]
TP, CP = given["tp"], given["cp"]


class Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(HIDDEN))

    def forward(self, states: Tensor) -> Any:
        exact = states.float()
        scaled = exact * torch.rsqrt(exact.pow(2).mean(-1, keepdim=True) + 1e-5)
        return scaled.type_as(states) * self.weight


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def turned(heads: Tensor, angles: Tensor) -> Tensor:
    pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))  # type: ignore[no-untyped-call]
    return torch.view_as_real(pairs * angles[:, None]).flatten(3).type_as(heads)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.out = linear(HIDDEN, HIDDEN), linear(HIDDEN, HIDDEN)
        self.key, self.value = (linear(HIDDEN, HIDDEN // REPEATS) for _ in range(2))

    def forward(self, states: Tensor, angles: Tensor) -> Any:
        query, key, value = (
            one(states).unflatten(-1, (-1, WIDTH)) for one in (self.query, self.key, self.value)
        )
        query, key = turned(query, angles), turned(key, angles)
        key, value = (
            one[:, :, :, None].expand(-1, -1, -1, REPEATS, -1).contiguous().flatten(2, 3)
            for one in (key, value)
        )
        query, key, value = (one.transpose(1, 2) for one in (query, key, value))
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).contiguous().flatten(2))


class Feed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.down = linear(HIDDEN, WIDE), linear(WIDE, HIDDEN)
        self.up = linear(HIDDEN, WIDE)

    def forward(self, states: Tensor) -> Any:
        return self.down(functional.silu(self.gate(states)) * self.up(states))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention, self.feed, self.before, self.between = Attention(), Feed(), Norm(), Norm()

    def forward(self, states: Tensor, angles: Tensor) -> Any:
        states = states + self.attention(self.before(states), angles)
        return states + self.feed(self.between(states))


class Llama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(WORDS, HIDDEN)
        self.layers = nn.ModuleList(Layer() for _ in range(given["layers"]))
        self.norm, self.head = Norm(), linear(HIDDEN, WORDS)

    def forward(self, tokens: Tensor, angles: Tensor) -> Any:
        states = self.table(tokens)
        for layer in self.layers:
            states = layer(states, angles)
        return self.head(self.norm(states))


def make_float8(model: Any) -> None:
    from torchao import float8

    config = float8.Float8LinearConfig(enable_fsdp_float8_all_gather=True)
    if given["low_precision"] == "float8_rowwise":
        config = float8.Float8LinearConfig.from_recipe_name("rowwise")
    float8.convert_to_float8_training(
        model, config=config, module_filter_fn=lambda _module, name: name != "head"
    )


def split_layers(model: Any, mesh: DeviceMesh) -> None:
    by_columns, by_rows = parallel.ColwiseParallel, parallel.RowwiseParallel
    prepare = parallel.PrepareModuleInput
    ends = {
        "table": by_rows(input_layouts=Replicate(), output_layouts=Shard(1)),
        "norm": parallel.SequenceParallel(),
        "head": by_columns(
            input_layouts=Shard(1), output_layouts=Shard(-1), use_local_output=False
        ),
    }
    parallel.parallelize_module(model, mesh, ends)
    if given["low_precision"] in ("float8", "float8_tensorwise"):
        from torchao.float8 import float8_tensor_parallel as narrow

        by_columns, by_rows = narrow.Float8ColwiseParallel, narrow.Float8RowwiseParallel
        prepare = narrow.PrepareFloat8ModuleInput
    for layer in model.layers:
        plan: dict[str, Any] = {name: parallel.SequenceParallel() for name in ("before", "between")}
        plan["attention"] = prepare(
            input_layouts=(Shard(1), None), desired_input_layouts=(Replicate(), None)
        )
        plan["feed"] = prepare(input_layouts=(Shard(1),), desired_input_layouts=(Replicate(),))
        for name in ("attention.query", "attention.key", "attention.value", "feed.gate", "feed.up"):
            plan[name] = by_columns()
        plan |= {name: by_rows(output_layouts=Shard(1)) for name in ("attention.out", "feed.down")}
        parallel.parallelize_module(layer, mesh, plan)


KEPT = {
    torch.ops.aten.mm.default,
    torch.ops.aten._scaled_dot_product_flash_attention.default,
    torch.ops._c10d_functional.reduce_scatter_tensor.default,
    torch.ops.aten.max.default,
}


def keep_every_other_product() -> Any:
    products: dict[bool, int] = collections.Counter()

    def policy(
        context: Any, operator: object, *_arguments: object, **_named: object
    ) -> checkpoint.CheckpointPolicy:
        is_product = operator == torch.ops.aten.mm.default
        products[context.is_recompute] += is_product
        keeps = operator in KEPT and not (is_product and products[context.is_recompute] % 2 == 0)
        kinds = checkpoint.CheckpointPolicy
        return kinds.MUST_SAVE if keeps else kinds.PREFER_RECOMPUTE

    return checkpoint.create_selective_checkpoint_contexts(policy)  # type: ignore[no-untyped-call]


def wrapped(layer: nn.Module, index: int) -> Any:
    if given["checkpointing"] == "selective_op":
        layer = checkpoint_wrapper(
            layer, context_fn=keep_every_other_product, preserve_rng_state=False
        )
    elif given["checkpointing"] == "full" or index % 2 == 1:
        layer = checkpoint_wrapper(layer, preserve_rng_state=False)
    return torch.compile(layer, fullgraph=True) if given["compile"] else layer


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
mesh = init_device_mesh(
    "cuda", (given["fsdp"], CP, TP), mesh_dim_names=("data", "context", "tensor")
)
shards = mesh["data", "context"]._flatten("shards") if CP > 1 else mesh["data"]
with torch.device("meta"):
    model = Llama()
if given["low_precision"] != "none":
    make_float8(model)
if TP > 1:
    split_layers(model, mesh["tensor"])
precision = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for index, layer in enumerate(model.layers):
    model.layers[index] = fsdp.fully_shard(
        wrapped(layer, index),
        mesh=shards,
        mp_policy=precision,
        reshard_after_forward=index + 1 < given["layers"],
    )
fsdp.fully_shard(model, mesh=shards, mp_policy=precision)
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
angles = torch.empty(given["seq_len"], WIDTH // 2, dtype=torch.complex64, device="cuda")

for _ in range(3):
    tokens = torch.zeros(given["batch"], given["seq_len"], dtype=torch.long, device="cuda")
    optimizer.zero_grad()
    with contextlib.ExitStack() as within:
        within.enter_context(sdpa_kernel(SDPBackend.FLASH_ATTENTION))
        if TP > 1:
            within.enter_context(parallel.loss_parallel())
        if CP > 1:
            from torch.distributed.tensor.experimental import context_parallel

            within.enter_context(
                context_parallel(
                    mesh["context"],
                    buffers=[tokens, angles],
                    buffer_seq_dims=[1, 0],
                    no_restore_buffers={tokens},
                )
            )
        logits = model(tokens, angles)
        loss = functional.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten())
        del logits
        loss.backward()  # type: ignore[no-untyped-call]
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
