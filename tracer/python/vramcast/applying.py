"""vramcast.apply()."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any, TypeVar

from vramcast.plans import PlanError, plan_from, read_plan

if TYPE_CHECKING:
    from torch import nn

_Model = TypeVar("_Model", bound="nn.Module")


def apply(model: _Model, plan: str | os.PathLike[str] | dict[str, Any]) -> _Model:
    """Makes the model recompute or offload as a plan from `vramcast advise` says, and returns it.

    The plan is a file, or its content as a dictionary. Raises PlanError, with the model unchanged,
    if it is unreadable or for another model.
    """
    from vramcast import model_changes  # imports PyTorch

    read, name = (
        (plan_from(plan), "the plan") if isinstance(plan, dict) else (read_plan(plan), plan)
    )
    if not read.model:
        raise PlanError(
            f"{name} has only patterns, for --checkpoint; `vramcast advise` makes plans"
        )
    if model_changes.follow_plan(model, read) < read.copies:
        text = f"{name} fits only if each of {read.copies} {read.model} models follows it"
        warnings.warn(f"{text}; apply it to the others too", stacklevel=2)
    if read.needs:
        warnings.warn(f"{name} fits only with this too: {' '.join(read.needs)}", stacklevel=2)
    return model
