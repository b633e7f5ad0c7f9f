"""--optimizer, in a command.

The program keeps its own optimizer, so schedulers, scalers, hooks and frameworks find the object
and the groups that they expect. Only the work of its `step` is replaced, by the step of a
*stand-in* over the same groups. The stand-in has default arguments and a state of its own, and
whatever state the program's has, as from a checkpoint, is dropped.

An optimizer that hands all its parameters to others, as Lookahead does, or among the ranks, as
ZeroRedundancyOptimizer does, is left to do its own part, and the inner ones are replaced. One that
updates some itself is refused. One with no parameter on the GPU stays as it is.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from vramcast import optimizer_choice
from vramcast.libraries import notes, offers
from vramcast.loop_change import Closure, LoopChange, call_closure, is_in_backward, parameters_of


def _step_under_scaler(own: Optimizer, stand_in: Optimizer) -> None:
    """A GradScaler leaves a fused optimizer to unscale the gradients, and to skip a bad step."""
    left = {name: getattr(own, name, None) for name in ("grad_scale", "found_inf")}
    if stand_in.defaults.get("fused"):
        vars(stand_in).update(left)
    elif left["found_inf"] is not None and left["found_inf"].item():
        return
    elif left["grad_scale"] is not None:
        for one in parameters_of(own):
            if one.grad is not None:
                one.grad.div_(left["grad_scale"].to(one.device))
    stand_in.step()
    vars(stand_in).update(dict.fromkeys(left))


def _inner_optimizers(optimizer: Optimizer) -> list[Optimizer]:
    return [
        one
        for value in vars(optimizer).values()
        for one in (value if isinstance(value, (list, tuple)) else [value])
        if isinstance(one, Optimizer)
    ]


def _only_hands_on(optimizer: Optimizer) -> bool:
    own = set(parameters_of(optimizer))
    handed = {one for inner in _inner_optimizers(optimizer) for one in parameters_of(inner)}
    return own <= handed or (handed <= own and hasattr(optimizer, "consolidate_state_dict"))


def _remove_all(hooks: dict[int, RemovableHandle]) -> None:
    for hook in hooks.values():
        hook.remove()


class OptimizerReplacement(LoopChange):
    """`optimizers` comes to hold all that the program builds."""

    def __init__(self, choice: str, optimizers: weakref.WeakSet[Optimizer]) -> None:
        super().__init__(f"--optimizer {choice}")
        self._choice = choice
        self._in_backward = optimizer_choice.steps_in_backward(choice)
        self._optimizers = optimizers
        self._stand_ins: weakref.WeakKeyDictionary[Optimizer, Optimizer]
        self._stand_ins = weakref.WeakKeyDictionary()
        self._hooks: weakref.WeakKeyDictionary[Optimizer, dict[int, RemovableHandle]]
        self._hooks = weakref.WeakKeyDictionary()  # by the parameter's id()
        self._ours: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._stepped: set[int] = set()  # parameters, in backward, since their optimizer's step
        self._is_made = False

    def _is_trainers_choice(self, optimizer: Optimizer) -> bool:
        """It was told to use 8 bits, and does so in its own way, unless given an optimizer."""
        if "8bit-optimizer" not in notes.made or not parameters_of(optimizer):
            return False
        if type(getattr(optimizer, "optimizer", optimizer)).__module__.startswith("bitsandbytes"):
            return True
        notes.made["8bit-optimizer"] = offers.IN_EIGHT_BITS
        return False

    def _is_replaced(self, optimizer: Optimizer) -> bool:
        return (
            optimizer not in self._ours
            and not self._is_trainers_choice(optimizer)
            and any(one.is_cuda for one in parameters_of(optimizer))
            and not _inner_optimizers(optimizer)
        )

    def _build(self, parameters: list[Any], *, is_captured: bool = False) -> Optimizer:
        stand_in = optimizer_choice.build(self._choice, parameters, is_captured=is_captured)
        self._optimizers.discard(stand_in)
        self._ours.add(stand_in)
        return stand_in

    def on_call(self, module: nn.Module, *, trainable: bool, validates: bool) -> None:
        for one in self._optimizers:
            if getattr(one, "state", None) and self._is_replaced(one):
                one.state.clear()

    def on_scaler(self, scaler: torch.amp.GradScaler) -> None:
        if self._in_backward:
            self.refuse("a GradScaler needs all the gradients before a step; --amp bf16 has none")

    @contextlib.contextmanager
    def around_backward(self, *, goes_on: bool) -> Iterator[None]:
        for one in filter(self._is_replaced, list(self._optimizers)) if self._in_backward else ():
            self._hook(one)
        yield

    def _hook(self, optimizer: Optimizer) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self.refuse("each gradient would be gone before the ranks had summed it")
        if optimizer not in self._hooks:
            weakref.finalize(optimizer, _remove_all, self._hooks.setdefault(optimizer, {}))
        hooks = self._hooks[optimizer]
        for one in parameters_of(optimizer):
            if one.requires_grad and id(one) not in hooks:
                hooks[id(one)] = one.register_post_accumulate_grad_hook(self._stepper())  # type: ignore[no-untyped-call]

    def _stepper(self) -> Callable[[Tensor], None]:
        """Its optimizer is built late, or one that gets no gradient would hold up every step."""
        stand_in = None

        def step(parameter: Tensor) -> None:
            nonlocal stand_in
            if id(parameter) in self._stepped:
                self.refuse("the program adds up several gradients for one step")
            self._stepped.add(id(parameter))
            if stand_in is None:
                stand_in = self._build([parameter])
            stand_in.step()
            stand_in.zero_grad()
            self._is_made = True

        return step

    def update(self, optimizer: Optimizer, closure: Closure, own: Callable[[], Any]) -> Any:
        if _inner_optimizers(optimizer) and not _only_hands_on(optimizer):
            self.refuse("an optimizer updates some parameters itself, and has another for the rest")
        if not self._is_replaced(optimizer):
            return own()
        if is_in_backward():
            self.refuse("the program's own optimizers step within the backward pass")
        optimizer.state.clear()
        loss = call_closure(closure)
        if not self._in_backward:
            _step_under_scaler(optimizer, self._stand_in_for(optimizer))
            self._is_made = True
            return loss
        for one in parameters_of(optimizer):
            if id(one) in self._stepped:
                self._stepped.remove(id(one))
                # By which optimizer_use.py knows that this optimizer has trained.
                torch.autograd.graph.increment_version(one)
        return loss

    def _stand_in_for(self, optimizer: Optimizer) -> Optimizer:
        """A program may add a group, or put new parameters in one, at any time."""
        groups = [{"params": one["params"]} for one in optimizer.param_groups]
        if optimizer not in self._stand_ins:
            is_captured = any(one.get("capturable") for one in optimizer.param_groups)
            self._stand_ins[optimizer] = self._build(groups, is_captured=is_captured)
        stand_in = self._stand_ins[optimizer]
        stand_in.param_groups = [{**stand_in.defaults, **one} for one in groups]
        for gone in stand_in.state.keys() - set(parameters_of(optimizer)):
            del stand_in.state[gone]
        return stand_in

    def on_compiled_step(self) -> None:
        self.refuse("the optimizer's step is compiled")

    def require_made(self, *, program_ended: bool) -> None:
        if not self._is_made and "8bit-optimizer" not in notes.made:
            self.refuse("no torch.optim.Optimizer stepped tensors on the GPU")
