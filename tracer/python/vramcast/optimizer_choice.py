"""What the values of --optimizer stand for, in a built-in workload and in a command."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import optim

from vramcast import launcher

_KINDS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": optim.SGD,
    "sgd-momentum": functools.partial(optim.SGD, momentum=0.9),
    "adam": optim.Adam,
    "adamw": optim.AdamW,
}
_FORMS: dict[str, dict[str, Any]] = {
    "": {},
    "single": {"foreach": False},
    "foreach": {"foreach": True},
    "fused": {"fused": True},
    "in-backward": {"foreach": False},
}


def _in_eight_bits(kind: str, parameters: list[Any]) -> optim.Optimizer:
    launcher.require_package("bitsandbytes", "--optimizer with :8bit")
    from bitsandbytes import optim as own

    if kind == "sgd":
        launcher.refuse("--optimizer sgd has no state to keep in 8 bits")
    kinds = {"adam": own.Adam8bit, "adamw": own.AdamW8bit}
    make = kinds.get(kind, functools.partial(own.SGD8bit, lr=1e-3, momentum=0.9))
    made: optim.Optimizer = make(parameters)
    return made


def build(choice: str, parameters: list[Any], *, is_captured: bool) -> optim.Optimizer:
    """With default arguments, but for what a step in a CUDA graph needs."""
    kind, _, form = choice.partition(":")
    if form == "8bit":
        return _in_eight_bits(kind, parameters)
    for_graphs = {"capturable": True} if is_captured and kind.startswith("adam") else {}
    return _KINDS[kind](parameters, **_FORMS[form], **for_graphs)


def steps_in_backward(choice: str) -> bool:
    """Whether each parameter has its own optimizer, which steps as the gradient arrives."""
    return choice.endswith(":in-backward")


def refuse_conflicts(choice: str, amp: str | None, parts: int) -> None:
    """With --amp and --accumulate."""
    if steps_in_backward(choice) and amp == "fp16":
        launcher.refuse("stepping in backward cannot unscale fp16 gradients; use --amp bf16")
    if steps_in_backward(choice) and parts > 1:
        launcher.refuse("stepping in backward leaves no gradients to accumulate")
