"""A plan within torch.compile, whose tracer follows the hooks.

There they add nothing to the graph, and so break none. They only mark the nodes of each member as
`torch.utils.checkpoint` would, and the compiler's partitioner recomputes those. What a plan
offloads, and single operators, are left as they are.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy

from vramcast.plans import Plan
from vramcast.rematerialization import marks

TREATMENTS = "_vramcast_treatments"  # on a member: by call, since its model may not be compiled

_PRODUCTS = ("conv", "linear", "matmul", "mm", "addmm", "bmm", "baddbmm", "einsum")


@dataclass
class _Graph:
    calls: Counter[int] = field(default_factory=Counter)
    open_calls: list[tuple[int, int, Any]] = field(default_factory=list)  # with the node before
    last_run: object = None
    runs: int = 0


_graphs: WeakKeyDictionary[Any, _Graph] = WeakKeyDictionary()


def is_active() -> bool:
    """Whether the caller is being compiled, or was called from compiled code."""
    return torch.compiler.is_compiling() or bool(
        torch._C._dynamo.eval_frame.get_eval_frame_callback()
    )


def prepare(plan: Plan, model: nn.Module) -> None:
    """Leaves each member's treatment with it."""
    for run in plan.runs:
        for member in (one for one in run.members if not one.first):
            vars(model.get_submodule(member.path)).setdefault(TREATMENTS, {})[member.call] = (
                run.treatment
            )


def _state(context: Any) -> tuple[_Graph, Any, nn.Module]:
    """The module is read past the compiler's guards, or each block would be compiled apart."""
    module = context.get_local("module")._i_will_not_complain_if_bc_breaks_VariableTracker()
    graph = context.graph()
    return _graphs.setdefault(graph, _Graph()), graph, module.realize().value


def _is_product(node: Any) -> bool:
    name = str(getattr(node.target, "__name__", node.target))
    return name.startswith(_PRODUCTS) or "attention" in name


def _on_pass(context: Any) -> None:
    _graphs.setdefault(context.graph(), _Graph()).calls.clear()


def _on_enter(context: Any) -> None:
    state, graph, module = _state(context)
    state.calls[id(module)] += 1
    state.open_calls.append(
        (id(module), state.calls[id(module)], next(iter(reversed(graph.nodes)), None))
    )


def _on_leave(context: Any) -> None:
    state, graph, module = _state(context)
    if not state.open_calls or state.open_calls[-1][0] != id(module):
        return  # the graph was broken within it
    _, call, before = state.open_calls.pop()
    treatment = vars(module).get(TREATMENTS, {}).get(call, "offload")
    if treatment == "offload":
        return
    run = vars(module)[marks.CALLS][call]
    state.runs += run != state.last_run
    state.last_run = run
    for node in itertools.takewhile(lambda one: one is not before, reversed(graph.nodes)):
        if node.op.startswith("call_") and not (treatment == "selective" and _is_product(node)):
            node.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=state.runs)
            # The compiler's caches know a graph by its code, which does not show the marks.
            node._rename(f"{node.name}_run_{state.runs}")


def begin_pass() -> None:
    """These three do nothing unless they are being compiled."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.comptime.comptime(_on_pass)


def enter(module: nn.Module) -> None:
    """A marked module's call begins."""
    if torch.compiler.is_dynamo_compiling() and module is not None:
        torch._dynamo.comptime.comptime(_on_enter)


def leave(module: nn.Module) -> None:
    """It ends."""
    if torch.compiler.is_dynamo_compiling() and module is not None:
        torch._dynamo.comptime.comptime(_on_leave)
