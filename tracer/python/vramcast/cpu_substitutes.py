"""For --compute: the values of operators that only have kernels for a GPU.

Each takes the operator's arguments as CPU tensors, and returns its first results. The rest, and
any that is None, mean something only to the GPU's own kernels. Attention and recurrent layers
leave their dropout out, since their backward pass could not draw the same mask again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _gradients(
    forward: Callable[..., Sequence[Tensor]], inputs: Sequence[Any], upstream: Sequence[Any]
) -> list[Any]:
    leaves = [None if one is None else one.detach().requires_grad_() for one in inputs]
    with torch.enable_grad():
        pairs = zip(forward(*leaves), upstream, strict=False)
        total = torch.stack([(out * up).sum() for out, up in pairs if up is not None]).sum()
    wanted = [one for one in leaves if one is not None]
    found = iter(torch.autograd.grad(total, wanted, allow_unused=True, materialize_grads=True))
    return [None if one is None else next(found) for one in leaves]


def _attend(causal: bool, scale: float | None, *tensors: Any) -> tuple[Tensor]:
    query, key, value, bias = (None if one is None else one.float() for one in tensors)
    math = aten._scaled_dot_product_attention_math
    return (math(query, key, value, bias, 0.0, causal, scale=scale, enable_gqa=True)[0],)


def _attention(given: dict[str, Any]) -> Sequence[Any]:
    inputs = [given.get(name) for name in ("query", "key", "value", "attn_bias")]
    forward = functools.partial(_attend, given["is_causal"], given["scale"])
    upstream = given.get("grad_out", given.get("grad_out_"))
    return forward(*inputs) if upstream is None else _gradients(forward, inputs, [upstream])


def _recur(given: dict[str, Any], *tensors: Any) -> Any:
    steps, hidden, cell, *weights = (None if one is None else one.float() for one in tensors)
    layer = (aten.rnn_relu, aten.rnn_tanh, aten.lstm, aten.gru)[given["mode"]]
    state = hidden if cell is None else [hidden, cell]
    biased = given["weight_stride0"] >= 4
    options = (weights, biased, given["num_layers"], 0.0, True, given["bidirectional"])
    if given["batch_sizes"]:
        return layer(steps, torch.tensor(given["batch_sizes"]), state, *options)
    return layer(steps, state, *options, given["batch_first"])


def _recurrent(given: dict[str, Any]) -> Any:
    inputs = [given["input"], given["hx"], given["cx"], *given["weight"]]
    forward = functools.partial(_recur, given)
    if "grad_output" not in given:
        return forward(*inputs)
    found = _gradients(forward, inputs, [given["grad_output"], given["grad_hy"], given["grad_cy"]])
    return [*found[:3], found[3:]]


def _ctc_loss(given: dict[str, Any]) -> Sequence[Any]:
    def forward(scores: Tensor) -> tuple[Tensor]:
        lengths = (given["input_lengths"], given["target_lengths"])
        return (aten.ctc_loss(scores, given["targets"], *lengths, given["blank"], 0),)

    return [*forward(given["log_probs"]), *_gradients(forward, [given["log_probs"]], [1.0])]


def _batch_norm(given: dict[str, Any]) -> Sequence[Any]:
    results: Sequence[Any] = aten.native_batch_norm(*given.values())
    return results if given["training"] else results[:1]


def _batch_norm_backward(given: dict[str, Any]) -> Sequence[Any]:
    inputs, upstream, *statistics, epsilon, _ = given.values()
    backward = aten.native_batch_norm_backward
    return list(backward(upstream, inputs, *statistics, True, epsilon, [True] * 3))


def _grid_sampler(given: dict[str, Any]) -> Sequence[Any]:
    def forward(image: Tensor, grid: Tensor) -> tuple[Tensor]:
        return (aten.grid_sampler_2d(image, grid, 0, 0, True),)

    inputs = [given["self"], given["grid"]]
    upstream = given.get("grad_output")
    return forward(*inputs) if upstream is None else _gradients(forward, inputs, [upstream])


def _opaque(_given: dict[str, Any]) -> Sequence[Any]:
    return []


SUBSTITUTES: dict[str, Callable[[dict[str, Any]], Sequence[Any]]] = {
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "_cudnn_ctc_loss": _ctc_loss,
    "_cudnn_init_dropout_state": _opaque,
    "_cudnn_rnn_flatten_weight": _opaque,
    **{
        name + direction: function
        for name, function in {
            "_scaled_dot_product_flash_attention": _attention,
            "_scaled_dot_product_efficient_attention": _attention,
            "_scaled_dot_product_cudnn_attention": _attention,
            "_cudnn_rnn": _recurrent,
            "cudnn_grid_sampler": _grid_sampler,
        }.items()
        for direction in ("", "_backward")
    },
}


def substitute(name: str, overload: str, arguments: list[Any]) -> Sequence[Any]:
    """Raises KeyError for an operator that is neither here nor among PyTorch's decompositions."""
    name = name.removeprefix("aten::")
    op = getattr(getattr(aten, name), overload or "default")
    parameters = op._schema.arguments
    given = {one.name: value for one, value in zip(parameters, arguments, strict=True)}
    with torch._C.DisableTorchFunction(), torch.no_grad():
        if name in SUBSTITUTES:
            return SUBSTITUTES[name](given)
        keywords = {one.name: given.pop(one.name) for one in parameters if one.kwarg_only}
        results = decomposition_table[op](*given.values(), **keywords)
        return [results] if isinstance(results, Tensor) else list(results)
