"""Reads a plan, and holds it against a model. cli/plan_file.cpp writes what is read here."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import nn

LARGEST_PLAN = 1 << 20
_TREATMENTS = ("recompute", "selective", "offload")
_MEMBER = re.compile(r"(.*?)(?:#(0*[1-9][0-9]{0,8}))?(?: \(([^()]*)\))?", re.DOTALL)


class PlanError(ValueError):
    """The plan cannot be read, or is not for this model."""


class Member(NamedTuple):
    """One call of a module in a pass through the model."""

    path: str
    call: int
    class_name: str


class Run(NamedTuple):
    """Calls that follow one another, and are treated as one."""

    treatment: str
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Plan:
    """Either `runs` for one model, or `patterns` as --checkpoint takes them."""

    model: str = ""
    modules: int | None = None
    parameters: int | None = None
    runs: tuple[Run, ...] = ()
    needs: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    copies: int = 1  # models of that kind that train, and must all follow it


def _of_kind(value: Any, kind: type, name: str) -> Any:
    if type(value) is not kind:
        kinds = {dict: "an object", list: "a list", str: "text", int: "a whole number"}
        raise ValueError(f"{name} must be {kinds[kind]}")
    return value


def _object(value: Any, name: str, *keys: str) -> dict[str, Any]:
    for key in _of_kind(value, dict, name):
        if key not in keys:
            raise ValueError(f"{name} has the unknown key '{key}'; it takes {', '.join(keys)}")
    return dict(value)


def _texts(value: Any, name: str) -> tuple[str, ...]:
    return tuple(_of_kind(one, str, f"each of {name}") for one in _of_kind(value, list, name))


def _member(text: str) -> Member:
    parts = _MEMBER.fullmatch(text)
    if parts is None or not parts[1]:
        raise ValueError("a module has no path")
    return Member(parts[1], int(parts[2] or 1), parts[3] or "")


def _run(value: Any) -> Run:
    run = _object(value, "a run", "do", "modules")
    if run.get("do") not in _TREATMENTS:
        raise ValueError(f"a run can do recompute, selective or offload, not {run.get('do')!r}")
    members = tuple(map(_member, _texts(run.get("modules"), "a run's modules")))
    if not members:
        raise ValueError("a run has no modules")
    return Run(run["do"], members)


def _parse(value: Any) -> Plan:
    if _of_kind(_of_kind(value, dict, "it").get("schema", 1), int, "schema") > 1:
        raise ValueError("it is from a newer vramcast; upgrade this one")
    plan = _object(value, "it", "schema", "about", "needs", "model", "runs", "checkpoint")
    _of_kind(plan.get("about", ""), str, "about")
    if "checkpoint" in plan:
        if "runs" in plan:
            raise ValueError("it has both runs and checkpoint")
        return Plan(patterns=_texts(plan["checkpoint"], "checkpoint"))
    runs = tuple(map(_run, _of_kind(plan.get("runs"), list, "runs")))
    for (path, _), count in Counter(one[:2] for run in runs for one in run.members).items():
        if count > 1:
            raise ValueError(f"it names {path} twice")
    model = _object(plan.get("model"), "model", "class", "modules", "parameters", "copies")
    modules, parameters = (
        _of_kind(model[key], int, key) if key in model else None
        for key in ("modules", "parameters")
    )
    name = _of_kind(model.get("class"), str, "the model's class")
    if not name:
        raise ValueError("the model's class is empty")
    needs = _texts(plan.get("needs", []), "needs")
    copies = _of_kind(model.get("copies", 1), int, "copies")
    return Plan(name, modules, parameters, runs, needs, copies=copies)


def plan_from(content: dict[str, Any]) -> Plan:
    """What a plan's file holds, as json.load() gives it."""
    try:
        return _parse(content)
    except ValueError as error:
        raise PlanError(f"the dictionary is not a plan: {error}") from None


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """Takes UTF-8, and UTF-16 as Notepad and PowerShell save it."""
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_PLAN + 1)
    except OSError as error:
        raise PlanError(f"cannot read the plan {path}: {error.strerror}") from None
    if len(data) > LARGEST_PLAN:
        raise PlanError(f"{path} is past a plan's limit of 1 MiB")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return _parse(json.loads(data.decode("utf-16" if is_wide else "utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise PlanError(f"{path} is not a plan: {error}") from None


def _class_name(module: nn.Module) -> str:
    """fully_shard gives a module a class of its own."""
    return type(module).__name__.removeprefix("FSDP")


def _is_a(module: nn.Module, name: str) -> bool:
    """A lazy module changes its class in its first call, and a plan may have either."""
    future = getattr(module, "cls_to_become", None)
    own = _class_name(module)
    return name in (own, f"Lazy{own}" if future is None else future.__name__)


def is_sharded(module: nn.Module) -> bool:
    """Whether fully_shard has put its hooks on it."""
    return type(module).__name__.startswith("FSDP")


def _mismatch(plan: Plan, model: nn.Module) -> str:
    from torch.nn.parameter import is_lazy

    modules = dict(model.named_modules())
    for path, _, wanted in (one for run in plan.runs for one in run.members):
        if path not in modules:
            return f"it has no module {path}"
        if wanted and not _is_a(modules[path], wanted):
            return f"its {path} is a {_class_name(modules[path])}, not a {wanted}"
        if _class_name(modules[path]) in ("ModuleList", "ModuleDict"):
            return f"its {path} is never called, so name the modules in it"
    if plan.modules not in (None, len(modules)):
        return f"it has {len(modules)} modules, not {plan.modules}"
    if any(map(is_lazy, model.parameters())):  # they cannot be counted yet
        return ""
    parameters = sum(one.numel() for one in model.parameters())
    if plan.parameters not in (None, parameters):
        return f"it has {parameters} parameters, not {plan.parameters}"
    return ""


def find_models(plan: Plan, root: nn.Module) -> list[nn.Module]:
    """`root`, or else the outermost matches within it, as under DDP or beside a teacher."""
    found: list[nn.Module] = []
    causes = []
    for module in root.modules():
        if _class_name(module) != plan.model or any(module in one.modules() for one in found):
            continue
        if cause := _mismatch(plan, module):
            causes.append(f"this is a {plan.model}, but {cause}")
        else:
            found.append(module)
    if found:
        return found
    causes.append(f"it is for a {plan.model}, not a {_class_name(root)}")
    raise PlanError(f"the plan is for another model: {causes[0]}; make one with `vramcast advise`")
