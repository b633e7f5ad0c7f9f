"""What is named here is the public API. The rest lives in the traced interpreter."""

_HOMES = {
    "api": ("InputError", "ProgramError", "advise", "search", "simulate", "trace"),
    "applying": ("apply",),
    "plans": ("PlanError",),
    "results": (
        "Advice",
        "Choice",
        "Option",
        "OutOfMemory",
        "Outcome",
        "Prediction",
        "Search",
        "Trace",
        "Verified",
    ),
}
__all__ = [
    "Advice",
    "Choice",
    "InputError",
    "Option",
    "OutOfMemory",
    "Outcome",
    "PlanError",
    "Prediction",
    "ProgramError",
    "Search",
    "Trace",
    "Verified",
    "advise",
    "apply",
    "search",
    "simulate",
    "trace",
]

TYPE_CHECKING = False  # importing `typing` would slow every interpreter's start
if TYPE_CHECKING:
    from vramcast.api import InputError, ProgramError, advise, search, simulate, trace
    from vramcast.applying import apply
    from vramcast.plans import PlanError
    from vramcast.results import (
        Advice,
        Choice,
        Option,
        Outcome,
        OutOfMemory,
        Prediction,
        Search,
        Trace,
        Verified,
    )
else:

    def __getattr__(name: str) -> object:
        """Loads each name on first use, since every Python of a traced command imports this."""
        import importlib

        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"vramcast.{module}"), name)
        raise AttributeError(f"module 'vramcast' has no attribute '{name}'")
