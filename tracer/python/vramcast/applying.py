"""vramcast.apply()."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, TypeVar

from vramcast.plans import PlanError, read_plan

if TYPE_CHECKING:
    from torch import nn

_Model = TypeVar("_Model", bound="nn.Module")


def apply(model: _Model, plan: str | os.PathLike[str]) -> _Model:
    """Makes the model recompute or offload as a plan from `vramcast advise` says, and returns it.

    Raises PlanError, with the model unchanged, if the plan is unreadable or for another model.
    """
    from vramcast import model_changes  # imports PyTorch

    read = read_plan(plan)
    if not read.model:
        raise PlanError(
            f"{plan} has only patterns, for --checkpoint; `vramcast advise` makes plans"
        )
    if model_changes.follow_plan(model, read) < read.copies:
        text = f"{plan} fits only if each of {read.copies} {read.model} models follows it"
        warnings.warn(f"{text}; apply it to the others too", stacklevel=2)
    if read.needs:
        warnings.warn(f"{plan} fits only with this too: {' '.join(read.needs)}", stacklevel=2)
    return model
