"""Makes --freeze, --checkpoint and --plan real, on any program's model, at its first call."""

from __future__ import annotations

import fnmatch
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

from vramcast import launcher
from vramcast.plans import Plan, PlanError, find_models, read_plan
from vramcast.rematerialization import hooks

_CHANGED = "_vramcast_changed"
_CHECKPOINTED = "_vramcast_checkpointed"
_WRAPPERS = ("DataParallel", "DistributedDataParallel")

_Children = dict[str, list[str]]  # paths, by the path of their parent


def _matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern)


def _members(path: str, modules: dict[str, nn.Module], children: _Children) -> Iterator[str]:
    """Of the outermost containers at or below `path`, with containers of blocks opened.

    It goes by names alone, which is all that the simulator's module_selection.cpp has.
    """

    def is_container(one: str) -> bool:
        is_numbered = bool(children[one]) and children[one][0].rpartition(".")[2] == "0"
        return is_numbered or type(modules[one]).__name__ in ("Sequential", "ModuleList")

    for child in children[path]:
        is_list = type(modules[child]).__name__ == "ModuleList"
        is_stage = is_container(child) and any(children[one] for one in children[child])
        if is_container(path) and not is_list and not is_stage:
            yield child
        else:
            yield from _members(child, modules, children)


def _blocks(modules: dict[str, nn.Module]) -> list[str]:
    """A single layer is a block only in a model that has no larger ones."""
    children: _Children = {path: [] for path in modules}
    for path in filter(None, modules):
        children[path.rpartition(".")[0]].append(path)
    members = list(_members("", modules, children))
    return [one for one in members if children[one]] or members


def _stride(pattern: str, blocks: int) -> int:
    if pattern == "sqrt":
        return max(round(math.sqrt(blocks)), 1)
    count = pattern.removeprefix("every:")
    if not count.isdecimal() or int(count) < 1:
        launcher.refuse(f"--checkpoint {pattern} needs a whole number from 1 up, as in every:2")
    return int(count)


def _selected(model: nn.Module, pattern: str) -> list[nn.Module]:
    modules = dict(model.named_modules())
    if pattern == "sqrt" or pattern.startswith("every:"):
        blocks = _blocks(modules)
        return [modules[path] for path in blocks[:: _stride(pattern, len(blocks))]]
    prefix = "module." if type(model).__name__ in _WRAPPERS else ""
    return [
        module
        for path, module in modules.items()
        if type(module).__name__ == pattern
        or (path and (_matches(path, pattern) or _matches(path.removeprefix(prefix), pattern)))
    ]


def _call_checkpointed(forward: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Passes everything by position, or an enclosing checkpoint could not drop it.

    And only once, because MultiheadAttention takes another path unless its query *is* its key.
    """
    distinct = {id(one): one for one in (*args, *keywords.values())}
    # DenseNet goes on adding to the list that it passed.
    values = [list(one) if type(one) is list else one for one in distinct.values()]
    places = {key: place for place, key in enumerate(distinct)}
    positional = [places[id(one)] for one in args]
    named = {name: places[id(one)] for name, one in keywords.items()}

    def call(*values: Any) -> Any:
        by_name = {name: values[place] for name, place in named.items()}
        return forward(*(values[place] for place in positional), **by_name)

    return checkpoint(call, *values, use_reentrant=False)


@functools.cache
def _allow_checkpoints(kind: type[nn.Module]) -> None:
    """In the class, because DataParallel's replicas would share a method bound to the module."""
    plain = kind.forward

    @functools.wraps(plain)
    def forward(module: nn.Module, /, *args: Any, **keywords: Any) -> Any:
        # Not type(module): fully_shard changes that, and a subclass may call this forward too.
        if module.__dict__.get(_CHECKPOINTED) is kind:
            return _call_checkpointed(functools.partial(plain, module), *args, **keywords)
        return plain(module, *args, **keywords)

    kind.forward = forward


def change(model: nn.Module, freeze: Sequence[str], patterns: Sequence[str]) -> None:
    """Changes the model in place."""
    for name, parameter in model.named_parameters():
        if any(_matches(name, one) or _matches(name, f"{one}.*") for one in freeze):
            parameter.requires_grad_(False)
    for module in {one for pattern in patterns for one in _selected(model, pattern)}:
        _allow_checkpoints(type(module))  # type: ignore[arg-type]
        setattr(module, _CHECKPOINTED, type(module))


def follow_plan(model: nn.Module, plan: Plan) -> int:
    """Returns how many models matched. In a run with --plan, that plan takes this one's place."""
    found = find_models(plan, model)
    if launcher.option_file("plan") is None:
        hooks.follow(plan, found)
    return len(found)


class _AskedPlan:
    """That of --plan, which is for some of the models that the program calls."""

    def __init__(self) -> None:
        path = launcher.option_file("plan")
        self._plan = None if path is None else read_plan(path)
        self.complaint = "" if path is None else "the plan was not applied, as no model was called"
        self._has_namesake = False

    def offer(self, root: nn.Module) -> None:
        if self._plan is None or hooks.has_plan(root):
            return
        try:
            hooks.follow(self._plan, find_models(self._plan, root))
        except PlanError as error:
            # A loss or a teacher may be called too, and says less of what is wrong.
            if self.complaint and not self._has_namesake and any(True for _ in root.parameters()):
                self.complaint = str(error)
                self._has_namesake = type(root).__name__ == self._plan.model
            return
        if self.complaint and self._plan.needs:
            launcher.say(f"the plan fits only with this too: {' '.join(self._plan.needs)}")
        self.complaint = ""


_asked_plan = functools.cache(_AskedPlan)


def require_plan_applied() -> None:
    """Once the program has had time to call its model."""
    if _asked_plan().complaint:
        launcher.refuse(_asked_plan().complaint)


def change_as_asked(model: nn.Module) -> None:
    """With the flags of this run, and only once for a model, however it is wrapped."""
    freeze, patterns = launcher.patterns("freeze"), launcher.patterns("checkpoint")
    if (freeze or patterns) and not any(hasattr(one, _CHANGED) for one in model.modules()):
        setattr(model, _CHANGED, True)
        change(model, freeze, patterns)
    _asked_plan().offer(model)
