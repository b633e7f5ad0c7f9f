"""What a call depends on besides its arguments, so that a second one gives the same results."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator

import torch
from torch import Tensor, nn

LARGEST_COPIED_BUFFER = 65_536  # elements; plan_calls.h has the same


class RandomState:
    """That of Python, of PyTorch's CPU generator, and of one GPU's."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._python = random.getstate()
        self._cpu = torch.get_rng_state()
        self._cuda = None if gpu is None else torch.cuda.get_rng_state(gpu)

    def restore(self) -> None:
        """Goes back to where this was made."""
        random.setstate(self._python)
        torch.set_rng_state(self._cpu)
        if self._gpu is not None and self._cuda is not None:
            torch.cuda.set_rng_state(self._cuda, self._gpu)


def _copied(buffer: Tensor) -> Tensor:
    return buffer.clone() if buffer.numel() <= LARGEST_COPIED_BUFFER else buffer


class CallState:
    """Random generators, autocast, training mode and buffers, as a module's call found them."""

    def __init__(self, module: nn.Module, gpu: int | None) -> None:
        self._gpu = gpu
        self._random = RandomState(gpu)
        self._autocasts = [
            (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in (("cpu",) if gpu is None else ("cpu", "cuda"))
        ]
        self._caches_casts = torch.is_autocast_cache_enabled()
        self._modes = [(one, one.training) for one in module.modules()]
        self._buffers = [
            (one, name, _copied(buffer.detach()))
            for one, training in self._modes
            if training
            for name, buffer in one._buffers.items()
            if buffer is not None
        ]

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """What the call does to any of it, as batch norm does to its statistics, is undone."""
        with contextlib.ExitStack() as undo:
            undo.callback(RandomState(self._gpu).restore)
            self._random.restore()
            for module, training in self._modes:
                undo.callback(vars(module).__setitem__, "training", module.training)
                vars(module)["training"] = training
            for module, name, buffer in self._buffers:
                undo.callback(module._buffers.__setitem__, name, module._buffers[name])
                module._buffers[name] = _copied(buffer)
            for kind, dtype, enabled in self._autocasts:
                undo.enter_context(torch.autocast(kind, dtype, enabled, self._caches_casts))
            undo.enter_context(torch.enable_grad())
            yield
