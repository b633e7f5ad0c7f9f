"""Makes --memory-budget and --no-compile real."""

from __future__ import annotations

from typing import Any

from vramcast import launcher
from vramcast.libraries.wrapping import around


def make() -> None:
    """When recording starts, and before each compilation: the program may have its own."""
    if launcher.option("no-compile"):
        import torch

        torch.compiler.set_stance("force_eager")
    if (budget := launcher.option("memory-budget")) is not None:
        from torch._functorch import config

        config.activation_memory_budget = float(budget)


def watch_compilations(dynamo: Any) -> None:
    """A compiled function may be all that ever calls the model, so --plan is made then too."""

    def begin(*_: object) -> None:
        from vramcast import model_changes

        if launcher.option("memory-budget") is not None:
            make()
        model_changes.offer_plan_to_all()

    dynamo.on_compile_start(begin)

    @around(type(dynamo.callback_handler), "clear")  # which torch.compiler.reset() calls
    def _clear(clear: Any, handler: Any) -> None:
        clear(handler)
        dynamo.on_compile_start(begin)
