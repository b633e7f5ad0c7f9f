"""What is named here is the public API. The rest lives in the traced interpreter."""

from vramcast.applying import apply
from vramcast.plans import PlanError

__all__ = ["PlanError", "apply"]
