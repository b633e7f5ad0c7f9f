"""What a change to a program's training loop is told, and what it can do there."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from vramcast import launcher
from vramcast.import_hooks import after_import

Closure = Callable[[], Any] | None


def is_in_backward() -> bool:
    """Whether autograd's engine has called this."""
    return torch._C._current_graph_task_id() >= 0


def is_being_compiled() -> bool:
    """Whether the compiler has called this, as it traces a pass on tensors of its own."""
    return torch._guards.CompileContext.try_get() is not None


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Or the compiler would take it up, when it is called where a compiled function has a break."""
    hidden: Callable[..., Any] = torch._disable_dynamo(  # type: ignore[attr-defined]
        lambda *args, **keywords: function(*args, **keywords)
    )
    return hidden


def call_while_compiling(function: Callable[[], None]) -> None:
    """Has the compiler call it where it meets a call, and leave it out of the graph."""
    after_import("torch._dynamo", lambda compiler: compiler.assume_constant_result(function))


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    """Of all its groups."""
    return [one for group in optimizer.param_groups for one in group["params"]]


def call_closure(closure: Closure) -> Any:
    """As an optimizer's step does."""
    with torch.enable_grad():
        return None if closure is None else closure()


class LoopChange:
    """Changes nothing. loop_changes.py calls each method, and never from compiled code."""

    def __init__(self, flag: str) -> None:
        self.flag = flag  # with its value

    def refuse(self, cause: str) -> NoReturn:
        """Ends the run. `cause` follows "since"."""
        launcher.refuse(
            f"{self.flag} cannot be made for real, since {cause}; "
            "edit the program, and trace it again"
        )

    def on_call(self, module: nn.Module, *, trainable: bool, validates: bool) -> None:
        """Before any module runs, in a forward pass or in validation."""

    def on_scaler(self, scaler: torch.amp.GradScaler) -> None:
        """When one first scales a loss."""

    @contextlib.contextmanager
    def around_backward(self, *, goes_on: bool) -> Iterator[None]:
        """`goes_on`: it is an `autograd.grad()` within the computing of a loss."""
        yield

    def around_step(self, optimizer: Optimizer, closure: Closure, step: Callable[[], Any]) -> Any:
        """Of an outermost optimizer. Unless `step` is called, the trace shows no step."""
        return step()

    def update(self, optimizer: Optimizer, closure: Closure, own: Callable[[], Any]) -> Any:
        """The work of any optimizer's step, which is `own`, within that optimizer's hooks."""
        return own()

    def on_compiled_step(self) -> None:
        """While a step is compiled, for which neither of the last two will be called."""

    def require_made(self, *, program_ended: bool) -> None:
        """At the end of a run that went well. An unchanged one must not pass for the change."""
