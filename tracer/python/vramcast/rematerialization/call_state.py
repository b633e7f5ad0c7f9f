"""What a call depends on besides its arguments, so that a second one gives the same results."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import cuda

from vramcast.rematerialization.random_state import RandomState

LARGEST_COPIED_BUFFER = 65_536  # elements; plan_calls.h has the same
_LONGEST_SETTING = 64
_PLAIN = frozenset((bool, int, float, str, type(None)))

# What sdpa_kernel() and cudnn.flags() set: they choose operators, and so what is saved.
_BACKENDS: tuple[tuple[Callable[[], bool], Callable[[bool], None]], ...] = (
    (cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
    (cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
    (cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp),
    (cuda.math_sdp_enabled, cuda.enable_math_sdp),
    (torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled),
)


def _copied(buffer: Tensor) -> Tensor:
    return buffer.clone() if buffer.numel() <= LARGEST_COPIED_BUFFER else buffer


def _is_setting(value: Any) -> bool:
    """Such as training mode, a counter, or the names of the active adapters."""
    if type(value) in (list, tuple):
        return len(value) <= _LONGEST_SETTING and _PLAIN.issuperset(map(type, value))
    return type(value) in _PLAIN


def _is_own(parameter: Tensor | None) -> bool:
    """FSDP swaps its shards and views in and out by itself."""
    return type(parameter) in (Tensor, nn.Parameter) and not isinstance(
        getattr(parameter, "_base", None), nn.Parameter
    )


def _refill(table: dict[str, Any], content: dict[str, Any]) -> None:
    for name in table.keys() - content.keys():
        del table[name]
    table.update(content)


class _ModuleState:
    """One module's settings, parameters and buffers, without its children's."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._settings = {
            name: copy.copy(value) for name, value in vars(module).items() if _is_setting(value)
        }
        self._parameters = [
            (name, one, one.requires_grad)
            for name, one in module._parameters.items()
            if one is not None and _is_own(one)
        ]
        self._buffers = {
            name: _copied(one.detach())
            for name, one in module._buffers.items()
            if one is not None and module.training
        }

    def restore(self, undo: contextlib.ExitStack) -> None:
        module = self._module
        # All of both, since a cache and the number that describes it must stay in step.
        for table in (vars(module), module._buffers):
            undo.callback(_refill, table, dict(table))
        vars(module).update({name: copy.copy(value) for name, value in self._settings.items()})
        module._buffers.update({name: _copied(one) for name, one in self._buffers.items()})
        for name, one, trains in self._parameters:
            if module._parameters.get(name, one) is not one:  # as after functional_call()
                undo.callback(module._parameters.__setitem__, name, module._parameters[name])
                module._parameters[name] = one
            if one.requires_grad != trains:
                undo.callback(one.requires_grad_, not trains)
                one.requires_grad_(trains)


class CallState:
    """Random generators, autocast, backends and the modules' own state, as a call found them."""

    def __init__(self, module: nn.Module, gpu: int | None, arguments: Iterable[Any]) -> None:
        modules = list(module.modules())
        attributes = (value for one in modules for value in vars(one).values())
        self._random = RandomState(gpu, (*arguments, *attributes))
        self._autocasts = [
            (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in (("cpu",) if gpu is None else ("cpu", "cuda"))
        ]
        self._caches_casts = torch.is_autocast_cache_enabled()
        self._backends = [is_on() for is_on, _ in _BACKENDS]
        self._modules = [_ModuleState(one) for one in modules]

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """What the call does to any of it, as batch norm does to its statistics, is undone."""
        with contextlib.ExitStack() as undo:
            undo.callback(self._random.now().restore)
            self._random.restore()
            for module in self._modules:
                module.restore(undo)
            for (is_on, switch), was_on in zip(_BACKENDS, self._backends, strict=True):
                undo.callback(switch, is_on())
                switch(was_on)
            for kind, dtype, enabled in self._autocasts:
                undo.enter_context(torch.autocast(kind, dtype, enabled, self._caches_casts))
            undo.enter_context(torch.enable_grad())
            yield
