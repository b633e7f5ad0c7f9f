"""--accumulate, in a command.

The launcher has put the size of one part in place of {bs}, so each batch that the program loads is
a part. Of each optimizer's steps only every Nth is taken. At the others its gradients are held, and
put back before they are next needed, so it does not matter how or when the program clears them.

Whatever else follows {bs} shrinks too. Nothing here can tell whether validation's batch does, so a
program that validates is refused, unless --cut-validation allows that.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from vramcast import launcher
from vramcast.loop_change import Closure, LoopChange, call_closure, is_in_backward, parameters_of

# The first step makes the optimizer's state, and only the next has it beside the activations.
_FEWEST_STEPS = 2


@dataclass
class _Sum:
    calls: int = 0  # of `step`
    held: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # parameters and gradients


class Accumulation(LoopChange):
    """Of a batch in that many parts."""

    def __init__(self, parts: int) -> None:
        super().__init__(f"--accumulate {parts}")
        self._parts = parts
        self._sums: weakref.WeakKeyDictionary[Optimizer, _Sum] = weakref.WeakKeyDictionary()
        self._calls: dict[int, int] = {}  # by id(), since an optimizer may be gone by the end
        self._starts_part = False

    def _put_back(self) -> None:
        for one in self._sums.values():
            for parameter, gradient in one.held:
                if parameter.grad is None:
                    parameter.grad = gradient

    def on_call(self, module: nn.Module, *, trainable: bool, validates: bool) -> None:
        if validates and not launcher.option("cut-validation"):
            self.refuse("the program validates, and that batch might be cut too")
        # FSDP gives its parameters other shapes from here until the backward pass has ended.
        if self._starts_part:
            self._starts_part = False
            self._put_back()

    @contextlib.contextmanager
    def around_backward(self, *, goes_on: bool) -> Iterator[None]:
        self._put_back()
        yield

    def around_step(self, optimizer: Optimizer, closure: Closure, step: Callable[[], Any]) -> Any:
        if is_in_backward():
            self.refuse("the program's optimizers step within the backward pass")
        if torch.cuda.is_current_stream_capturing():
            self.refuse("the optimizer's step is in a CUDA graph")
        own = self._sums.setdefault(optimizer, _Sum())
        own.calls = self._calls[id(optimizer)] = own.calls + 1
        if own.calls % self._parts == 0:
            loss = step()
            own.held = []
            return loss
        loss = call_closure(closure)
        own.held = [(one, one.grad) for one in parameters_of(optimizer) if one.grad is not None]
        self._starts_part = True
        return loss

    def on_compiled_step(self) -> None:
        self.refuse("the optimizer's step is compiled")

    def require_made(self, *, program_ended: bool) -> None:
        if not self._calls:
            self.refuse("no torch.optim.Optimizer stepped")
        fewest, needed = min(self._calls.values()), _FEWEST_STEPS * self._parts
        if program_ended and fewest < needed:
            self.refuse(f"two steps take {needed} batches, and the program ended after {fewest}")
