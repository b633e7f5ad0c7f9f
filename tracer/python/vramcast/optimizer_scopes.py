"""Tells the probe about optimizer steps, and decides when a training step has ended."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import Optimizer

if TYPE_CHECKING:
    from vramcast.optimizer_use import OptimizerUse
    from vramcast.probe_api import Probe

# A step ends when every optimizer has stepped, since each has state to allocate: a GAN's generator
# steps after its critic, perhaps after five of the critic's steps. One that is never used must not
# keep the program running for ever, so this many steps of another also count as one.
PATIENCE = 8

# After this many steps, an optimizer's state is gone through again only when it has grown.
STEPS_DECLARED = 3


def _plain_tensors(value: Any) -> Iterator[torch.Tensor]:
    """Those on the GPU that hold its memory: a DTensor's shard, or the items of a list."""
    if not isinstance(value, torch.Tensor):
        inner = value if isinstance(value, (list, tuple)) else ()
    elif hasattr(value, "__tensor_flatten__"):
        inner = [getattr(value, name) for name in value.__tensor_flatten__()[0]]
    else:
        inner = ()
        if value.is_cuda:
            yield value
    for one in inner:
        yield from _plain_tensors(one)


class OptimizerScopes:
    """Wraps the `step` of every optimizer class, where PyTorch wraps it for its own hooks."""

    def __init__(self, probe: Probe, use: OptimizerUse, on_step: Callable[[int], None]) -> None:
        self.active = False
        self._probe = probe
        self._use = use
        self._on_step = on_step
        self._counts: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
        self._state_sizes: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
        self._steps = 0
        self._depth = 0  # an optimizer may step another
        self._watch_construction()
        with_hooks = Optimizer.profile_hook_step
        Optimizer.profile_hook_step = staticmethod(  # type: ignore[method-assign, assignment]
            lambda step: self._scoped(with_hooks(step))
        )

    def has_any(self) -> bool:
        """Whether the program has an optimizer."""
        return bool(self._counts)

    def all(self) -> list[Optimizer]:
        """Those that are alive."""
        return list(self._counts)

    def _watch_construction(self) -> None:
        construct = Optimizer.__init__

        @functools.wraps(construct)
        def construct_and_count(optimizer: Optimizer, /, *args: Any, **keywords: Any) -> None:
            construct(optimizer, *args, **keywords)
            self._counts[optimizer] = self._steps
            self._use.note_built(optimizer)

        Optimizer.__init__ = construct_and_count  # type: ignore[method-assign, assignment]

    def _scoped(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def scoped_step(optimizer: Optimizer, /, *args: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                self._use.note_compiled_step(id(optimizer))
                return step(optimizer, *args, **keywords)
            if not self.active:
                with self._use.watching_step(optimizer):
                    return step(optimizer, *args, **keywords)
            self._probe.enter_optimizer()
            self._depth += 1
            before = self._counts.get(optimizer, self._steps)
            try:
                with self._use.watching_step(optimizer):
                    result = step(optimizer, *args, **keywords)
            except BaseException:
                if self._depth == 1:
                    self._probe.exit_optimizer()
                raise
            finally:
                self._depth -= 1
            self._counts[optimizer] = before + 1  # once, though a subclass calls its base's step
            self._declare_state(optimizer)
            if self._depth == 0:
                self._probe.exit_optimizer()
                self._end_step_if_all_stepped()
            return result

        return scoped_step

    def _declare_state(self, optimizer: Optimizer) -> None:
        if self._steps >= STEPS_DECLARED and self._state_sizes.get(optimizer) == len(
            optimizer.state
        ):
            return
        self._state_sizes[optimizer] = len(optimizer.state)
        for parameter, state in optimizer.state.items():
            owner = next(_plain_tensors(parameter), parameter)
            for key, value in state.items() if isinstance(state, dict) else ():
                for tensor in _plain_tensors(value):
                    self._probe.declare_state(str(key).encode(errors="replace"), tensor, owner)

    def _end_step_if_all_stepped(self) -> None:
        counts = list(self._counts.values())
        if max(min(counts), max(counts) // PATIENCE) > self._steps:
            self._steps += 1
            self._probe.end_step(self._steps)
            self._on_step(self._steps)
