"""Builds models whose parameters take no host memory, and then gives them device memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn


def _on_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> nn.Parameter | None:
    if parameter.is_meta:
        return None  # tied to one that is registered already
    return nn.Parameter(torch.empty_like(parameter, device="meta"), parameter.requires_grad)


@contextlib.contextmanager
def weightless() -> Iterator[None]:
    """Parameters registered within have a shape and no data. Buffers keep their values."""
    hook: Any = _on_meta  # PyTorch's annotation forgets that it may return a replacement
    with nn.modules.module.register_module_parameter_registration_hook(hook):
        yield


def weightless_if_possible(build: Callable[[], nn.Module]) -> nn.Module:
    """Some constructors compute with their parameters, as to learn a shape. Those get real ones."""
    try:
        with weightless():
            return build()
    except RuntimeError as error:
        if "meta" not in str(error).lower():
            raise
    return build()


def move_to_gpu(model: nn.Module) -> None:
    """Allocates in the order that `model.cuda()` would, and keeps tied parameters tied."""
    moved: dict[nn.Parameter, nn.Parameter] = {}

    def move(module: nn.Module) -> None:
        for child in module.children():
            move(child)
        for name, parameter in module._parameters.items():
            if parameter is None or parameter.is_cuda:
                continue
            if parameter not in moved:
                data = torch.empty_like(parameter, device="cuda")
                moved[parameter] = nn.Parameter(data, parameter.requires_grad)
            module._parameters[name] = moved[parameter]
        for name, buffer in module._buffers.items():
            if buffer is not None:
                module._buffers[name] = (
                    torch.empty_like(buffer, device="cuda") if buffer.is_meta else buffer.cuda()
                )

    move(model)
