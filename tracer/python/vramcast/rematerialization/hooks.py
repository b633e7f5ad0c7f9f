"""Follows each pass through a model, and gives the calls that a plan names to their runs.

A run may span calls that no module encloses, as in a loop over a ModuleList, so nothing can be
wrapped. Instead each member has hooks. They are plain functions and the marks are plain data, so a
model can still be copied, pickled and replicated, and its state_dict is as it was.
"""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from vramcast.plans import Plan, PlanError, is_sharded
from vramcast.rematerialization import own_modes
from vramcast.rematerialization.offloading import OffloadedRun, Weights
from vramcast.rematerialization.recomputation import RecomputedRun
from vramcast.rematerialization.unseen_writes import UnseenWrites

_RUNS = "_vramcast_runs"  # on the model: each run's treatment and length
_CALLS = "_vramcast_calls"  # on a member: the run of each of its calls


@dataclass
class _Pass:
    model: nn.Module
    weights: Weights
    calls: Counter[int] = field(default_factory=Counter)
    runs: dict[int, RecomputedRun | OffloadedRun] = field(default_factory=dict)
    begun: Counter[int] = field(default_factory=Counter)  # members, by run
    callers: list[nn.Module] = field(default_factory=list)  # the open member, and marked ones in it
    open_run: int = 0
    scope: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # of the open member
    whole: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    writes: UnseenWrites = field(default_factory=UnseenWrites)

    def begin(self) -> None:
        self.whole.enter_context(own_modes.hidden())
        self.whole.callback(self.writes.close)
        self.whole.callback(self.scope.close)
        if torch.is_grad_enabled() or self.writes.listeners:
            self.writes.start()

    def enter(self, module: nn.Module, args: Any, keywords: Any) -> None:
        self.calls[id(module)] += 1
        number = getattr(module, _CALLS).get(self.calls[id(module)])
        if self.callers:
            self.callers.append(module)
        elif number is not None and torch.is_grad_enabled():
            if number not in self.runs:
                treatment, _ = getattr(self.model, _RUNS)[number]
                self.runs[number] = (
                    OffloadedRun(self.weights, self.writes)
                    if treatment == "offload"
                    else RecomputedRun(
                        self.model, self.writes, keeps_products=treatment == "selective"
                    )
                )
                self.writes.listeners.add(self.runs[number])
            self.runs[number].enter(module, args, keywords, self.scope)
            self.begun[number] += 1
            self.open_run = number
            self.callers.append(module)

    def leave(self, module: nn.Module, result: Any) -> None:
        if not self.callers or self.callers[-1] is not module:
            return
        self.callers.pop()
        if self.callers:
            return
        self.scope.close()
        _, length = getattr(self.model, _RUNS)[self.open_run]
        is_last = self.begun[self.open_run] == length
        run = self.runs[self.open_run]
        run.leave(result, is_last=is_last)
        if is_last:
            del self.runs[self.open_run]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[_Pass] = []


_thread = _Thread()


def _end_pass(model: nn.Module, *_: Any) -> None:
    while any(one.model is model for one in _thread.passes):
        _thread.passes.pop().whole.close()


def _begin_pass(model: nn.Module, _args: Any) -> None:
    _end_pass(model)  # one that Ctrl-C cut short, for which PyTorch calls no hook
    _thread.passes.append(_Pass(model, Weights(model)))
    _thread.passes[-1].begin()


def _enter_member(module: nn.Module, args: Any, keywords: Any) -> None:
    if _thread.passes:
        _thread.passes[-1].enter(module, args, keywords)


def _leave_member(module: nn.Module, _args: Any, result: Any) -> None:
    if _thread.passes:
        _thread.passes[-1].leave(module, result)


def _initialize_lazy(module: Any, args: Any, keywords: Any) -> None:
    """Off the tape, which would otherwise keep a copy of each new weight."""
    modes = own_modes.all_modes()
    own_modes.set_modes(own_modes.programs_modes())
    try:
        module._infer_parameters(module, args, keywords)
    finally:
        own_modes.set_modes(modes)
    for one in _thread.passes:
        one.weights.look_again()


def has_plan(model: nn.Module) -> bool:
    """Whether one was applied to it, or to a module within it."""
    return any(_RUNS in vars(one) for one in model.modules())


def follow(plan: Plan, models: list[nn.Module]) -> None:
    """`models` are those that find_models() returned."""
    if any(map(has_plan, models)):
        raise PlanError("a plan has already been applied to this model; build it again")
    for model in models:
        _add_hooks(plan, model)


def _add_hooks(plan: Plan, model: nn.Module) -> None:
    setattr(model, _RUNS, [(run.treatment, len(run.members)) for run in plan.runs])
    model.register_forward_pre_hook(_begin_pass, prepend=True)
    model.register_forward_hook(_end_pass, always_call=True)
    for module in model.modules():
        if isinstance(module, LazyModuleMixin) and (hook := vars(module).get("_initialize_hook")):
            module._forward_pre_hooks[hook.id] = _initialize_lazy
    for number, run in enumerate(plan.runs):
        for member in run.members:
            module = model.get_submodule(member.path)
            if _CALLS not in vars(module):
                setattr(module, _CALLS, {})
                # Around the module's other hooks, so that their work is recomputed too; but
                # within FSDP's, which gather its weights for the backward pass by themselves.
                inner = is_sharded(module)
                module.register_forward_pre_hook(_enter_member, prepend=not inner, with_kwargs=True)
                module.register_forward_hook(_leave_member, prepend=inner, always_call=True)
            getattr(module, _CALLS)[member.call] = number
