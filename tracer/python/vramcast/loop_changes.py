"""Makes --accumulate, --amp and --optimizer real, in any program's training loop.

The loop itself is out of reach: it may be the user's, Lightning's or the Trainer's. But every loop
calls modules, then autograd's engine, then an optimizer's `step`, and a hand edit for one of these
flags comes down to acting at those three places. This file finds them, and tells each LoopChange.

What is made real is the edit's use of memory, not its training: the loss is not divided among a
batch's parts, for one. So a run whose results are kept cannot have these flags.

A change that finds it cannot do as the edit would ends the run with a refusal, and so does one that
never got to act. A built-in workload has its own loop, and is not given these options here.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from vramcast import launcher, optimizer_choice
from vramcast.accumulation import Accumulation
from vramcast.backward_passes import BackwardPasses
from vramcast.loop_change import (
    LoopChange,
    call_while_compiling,
    is_being_compiled,
    is_in_backward,
    uncompiled,
)
from vramcast.mixed_precision import MixedPrecision
from vramcast.optimizer_replacement import OptimizerReplacement

if TYPE_CHECKING:
    from vramcast.probe_api import Probe

_OPTIONS = ("accumulate", "amp", "optimizer")


def _is_programs_own() -> bool:
    """A checkpoint and the compiler make passes too."""
    return not is_in_backward() and not is_being_compiled()


class LoopChanges:
    """Build it before the program has an optimizer, and start it with the recording."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._changes: list[LoopChange] = []  # the outermost first
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._is_stepping = False
        self._watch_optimizers()

    def start(self) -> Callable[[nn.Module, bool], None] | None:
        """With this run's options. Returns what is to be told of each module's call, if any is."""
        parts, amp, optimizer = map(launcher.option, _OPTIONS)
        optimizer_choice.refuse_conflicts(optimizer or "", amp, int(parts or 1))
        if parts and int(parts) > 1:
            self._changes.append(Accumulation(int(parts)))
        if amp:
            self._changes.append(MixedPrecision(amp))
        if optimizer:
            self._changes.append(OptimizerReplacement(optimizer, self._optimizers))
        if not self._changes:
            return None
        self._watch_backward()
        self._watch_scalers()
        return uncompiled(self._on_call)

    def conclude(self, ending: str) -> None:
        """Before the recording is closed."""
        if ending == "FAILED" and self._changes:
            flags = " ".join(one.flag for one in self._changes)
            launcher.say(
                f"this run had {flags}; if the program fails only so, "
                "edit that change into it, and trace it again"
            )
        for change in self._changes if ending in ("PROGRAM_ENDED", "STEP_LIMIT") else ():
            change.require_made(program_ended=ending == "PROGRAM_ENDED")

    def _on_call(self, module: nn.Module, trainable: bool) -> None:
        validates = self._probe.is_validating()
        if (validates or self._probe.is_in_forward()) and _is_programs_own():
            for change in self._changes:
                change.on_call(module, trainable=trainable, validates=validates)

    def _watch_backward(self) -> None:
        plain = BackwardPasses.run_backward

        def run_backward(engine: BackwardPasses, /, *args: Any, **keywords: Any) -> Any:
            keeps_graph = args[2] if len(args) > 2 else keywords.get("keep_graph", False)
            goes_on = keeps_graph and not keywords.get("accumulate_grad", True)
            with contextlib.ExitStack() as changed:
                for change in self._changes if _is_programs_own() else ():
                    changed.enter_context(change.around_backward(goes_on=goes_on))
                return plain(engine, *args, **keywords)

        BackwardPasses.run_backward = uncompiled(run_backward)  # type: ignore[method-assign]

    def _watch_scalers(self) -> None:
        plain = GradScaler._lazy_init_scale_growth_tracker

        def begin_scaling(scaler: GradScaler, device: torch.device, /) -> None:
            for change in self._changes:
                change.on_scaler(scaler)
            plain(scaler, device)

        GradScaler._lazy_init_scale_growth_tracker = uncompiled(begin_scaling)  # type: ignore[method-assign]

    def _watch_optimizers(self) -> None:
        """PyTorch puts its hooks around a class's `step` when the first of that class is built."""
        add_hooks = Optimizer._patch_step_function

        def add_hooks_and_changes(optimizer: Optimizer, /) -> None:
            kind: Any = type(optimizer)
            is_asked = any(map(launcher.option, _OPTIONS))
            if is_asked:
                self._optimizers.add(optimizer)
            if not is_asked or hasattr(kind.step, "hooked"):
                return add_hooks(optimizer)
            kind.step = self._changed(kind.step, self._update)
            add_hooks(optimizer)
            kind.step = self._changed(kind.step, self._step)
            return None

        Optimizer._patch_step_function = add_hooks_and_changes  # type: ignore[method-assign, assignment]

    def _changed(self, step: Callable[..., Any], through: Callable[..., Any]) -> Callable[..., Any]:
        def note_compiled() -> None:
            for change in self._changes:
                change.on_compiled_step()

        call_while_compiling(note_compiled)
        through = uncompiled(through)

        @functools.wraps(step)
        def changed_step(optimizer: Optimizer, /, *args: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                note_compiled()
                return step(optimizer, *args, **keywords)
            closure = args[0] if args and callable(args[0]) else keywords.get("closure")
            own = functools.partial(step, optimizer, *args, **keywords)
            return through(optimizer, closure, own)

        return changed_step

    def _update(self, optimizer: Optimizer, closure: Any, own: Callable[[], Any]) -> Any:
        for change in reversed(self._changes):
            own = functools.partial(change.update, optimizer, closure, own)
        return own()

    def _step(self, optimizer: Optimizer, closure: Any, step: Callable[[], Any]) -> Any:
        if self._is_stepping:
            return step()
        for change in reversed(self._changes):
            step = functools.partial(change.around_step, optimizer, closure, step)
        self._is_stepping = True
        try:
            return step()
        finally:
            self._is_stepping = False
