"""--tp: splits a Transformers model's linear layers, as the model's own plan for that says."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor, distributed, nn

from vramcast import launcher
from vramcast.workloads import groups
from vramcast.workloads.options import Options


def _summed(tensor: Tensor, group: Any) -> Tensor:
    distributed.all_reduce(tensor := tensor.contiguous(), group=group)
    return tensor


class _SumBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, group: Any) -> Tensor:
        context.group = group
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _summed(gradients[0], context.group), None


class _SumForward(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, tensor: Tensor, group: Any) -> Tensor:
        return _summed(tensor, group)

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, part: Tensor, group: Any) -> Tensor:
        context.width = part.shape[-1]
        parts = [torch.empty_like(part) for _ in range(group.size())]
        distributed.all_gather(parts, part, group=group)
        return torch.cat(parts, -1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0][..., : context.width].contiguous(), None


def _cut(layer: nn.Module, name: str, dimension: int, parts: int) -> None:
    whole = getattr(layer, name, None)
    if whole is not None:
        shape = list(whole.shape)
        shape[dimension] = -(-shape[dimension] // parts)
        setattr(layer, name, nn.Parameter(whole.new_empty(shape), whole.requires_grad))


def _after(layer: nn.Module, function: Any, group: Any) -> None:
    layer.register_forward_hook(lambda _layer, _given, output: function.apply(output, group))


def _sum_gradients_of_input(layer: nn.Module, group: Any) -> None:
    def mark(tensor: Tensor) -> Any:
        return _SumBackward.apply(tensor, group)

    def before(_layer: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if given:
            return (mark(given[0]), *given[1:]), named
        return given, named | {"hidden_states": mark(named["hidden_states"])}

    layer.register_forward_pre_hook(before, with_kwargs=True)


def _split_vocabulary(model: Any, options: Options) -> None:
    group, parts = groups.layer_group(options), options.tensor_parts
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_tied = table.weight is head.weight
    if is_tied and options.fuses_loss:
        return
    _cut(table, "weight", 0, parts)
    table.padding_idx = None
    rows = table.weight.shape[0]
    table.register_forward_pre_hook(lambda _layer, given: given[0] % rows)
    _after(table, _SumForward, group)
    if options.fuses_loss:
        return  # it reads the head's weight itself, and needs all of it
    for name in ("weight", "bias"):
        _cut(head, name, 0, parts)
    if is_tied:
        head.weight = table.weight
    _sum_gradients_of_input(head, group)
    _after(head, _Gather, group)


def _style_of(path: str, plan: dict[str, str]) -> str:
    general = re.sub(r"\.\d+\.", ".*.", path)
    return plan.get(general) or plan.get(general.rpartition(".")[0], "")


def split_layers(name: str, model: Any, options: Options) -> None:
    """The weights must still be on the meta device."""
    config, parts = model.config, options.tensor_parts
    plan = getattr(config, "base_model_tp_plan", None) or {}
    others = {one for one in plan.values() if not one.startswith("replicated")}
    if not plan or others - {"colwise", "rowwise", "embedding_rowwise"}:
        launcher.refuse(f"--tp splits layers by columns and rows, and hf:{name} has no such plan")
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    if heads % parts:
        launcher.refuse(f"--tp {parts} does not divide the {heads} key-value heads of hf:{name}")
    group = groups.layer_group(options)
    for path, layer in model.base_model.named_modules():
        style = _style_of(path, plan) if isinstance(layer, nn.Linear) else ""
        if style == "colwise":
            for tensor in ("weight", "bias"):
                _cut(layer, tensor, 0, parts)
        elif style == "rowwise":
            _cut(layer, "weight", 1, parts)
            # Once for the attention or the MLP as a whole, whose layers share their input.
            _sum_gradients_of_input(model.base_model.get_submodule(path.rpartition(".")[0]), group)
            _after(layer, _SumForward, group)
    _split_vocabulary(model, options)
