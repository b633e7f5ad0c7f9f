"""--amp, in a command.

A program that turns autocast on keeps its own contexts. They are given the type that was asked for,
or are turned off, and so is its GradScaler unless the type is fp16. A context for fp32 keeps a part
out of mixed precision, and stays as it is.

Any other program is given a *region* of autocast. It opens at a module's call in a forward pass,
and lasts through the loss, until the backward pass, a step or validation begins. One that opens
inside a context of the program's, such as `autocast(enabled=args.amp)`, ends with that context.

Libraries enter contexts that only repeat the state that they find, as a checkpoint does when it
recomputes. So a context is the program's own only if it was built while no region was open, and is
entered for a pass that has gradients.

For fp16 a GradScaler is added if the program has none. It holds and computes what any does, but
nothing is multiplied by its scale, since the program may read its gradients at any point.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from vramcast.loop_change import (
    Closure,
    LoopChange,
    call_while_compiling,
    is_being_compiled,
    is_in_backward,
    parameters_of,
    uncompiled,
)

AUTOCAST_TYPES = {"off": None, "fp16": torch.float16, "bf16": torch.bfloat16}
_ECHOES = "_vramcast_echoes"  # on a context: it may have copied a region's state


def _is_to_half(context: Any) -> bool:
    return bool(
        context.device == "cuda" and context._enabled and context.fast_dtype != torch.float32
    )


def _is_within_checkpoint() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(one.f_globals.get("__name__") == "torch.utils.checkpoint" for one in frames)


class _Thread(threading.local):
    """As autocast's own state is."""

    def __init__(self) -> None:
        self.contexts: list[Any] = []  # the program's open ones, for CUDA
        self.region: Any = None
        self.outer_contexts = 0  # of those, how many enclose the region
        self.called_without_gradients: set[int] = set()  # modules, in the region


class MixedPrecision(LoopChange):
    """To fp16, bf16 or off."""

    def __init__(self, value: str) -> None:
        super().__init__(f"--amp {value}")
        self._type = AUTOCAST_TYPES[value]
        self._thread = _Thread()
        self._open_regions = 0
        self._has_own_contexts = False
        self._scaler = GradScaler(init_scale=1.0) if value == "fp16" else None
        self._has_forward = self._has_backward = self._has_trained = False
        self._enter, self._exit = torch.autocast.__enter__, torch.autocast.__exit__
        self._watch_contexts()
        if value != "fp16":  # in the class, since the program may have built its scaler already
            setattr(GradScaler, "_enabled", property(lambda _: False, lambda *_: None))  # noqa: B010

    def _watch_contexts(self) -> None:
        construct, enter, leave = torch.autocast.__init__, self._enter, self._exit
        on_enter, on_exit = uncompiled(self._on_enter), uncompiled(self._on_exit)

        def refuse_compiled() -> None:
            self._refuse_compiled()

        call_while_compiling(refuse_compiled)

        @functools.wraps(construct)
        def construct_and_mark(context: Any, /, *args: Any, **keywords: Any) -> None:
            construct(context, *args, **keywords)
            if not torch.compiler.is_dynamo_compiling():
                setattr(context, _ECHOES, self._open_regions > 0)

        @functools.wraps(enter)
        def change_and_enter(context: Any, /) -> Any:
            if not torch.compiler.is_dynamo_compiling():
                on_enter(context)
            elif self._differs(context):
                refuse_compiled()
            return enter(context)  # type: ignore[no-untyped-call]

        @functools.wraps(leave)
        def close_and_leave(context: Any, /, *error: Any) -> Any:
            if not torch.compiler.is_dynamo_compiling():
                on_exit(context)
            return leave(context, *error)

        kind: Any = torch.autocast
        kind.__init__, kind.__enter__ = construct_and_mark, change_and_enter
        kind.__exit__ = close_and_leave

    def _differs(self, context: Any) -> bool:
        return _is_to_half(context) and context.fast_dtype != self._type

    def _refuse_compiled(self) -> None:
        """The compiler's cache would give back the code for the type that the source names."""
        self.refuse("the program's own autocast is within compiled code")

    def _on_enter(self, context: Any) -> None:
        if context.device != "cuda":
            return
        is_compiled = is_being_compiled()
        if self._differs(context):
            if is_compiled:
                self._refuse_compiled()
            context._enabled = self._type is not None
            context.fast_dtype = self._type or context.fast_dtype
        may_echo = getattr(context, _ECHOES, False) or is_in_backward() or is_compiled
        if _is_to_half(context) and not may_echo and torch.is_grad_enabled():
            self._has_own_contexts = True
            self._close_region()
        self._thread.contexts.append(context)

    def _on_exit(self, context: Any) -> None:
        thread = self._thread
        if thread.contexts and thread.contexts[-1] is context:
            if thread.outer_contexts == len(thread.contexts):
                self._close_region()
            thread.contexts.pop()

    def _open_region(self) -> None:
        thread = self._thread
        thread.region = self._enter(torch.autocast("cuda", self._type))  # type: ignore[no-untyped-call]
        thread.outer_contexts = len(thread.contexts)
        self._open_regions += 1

    def _close_region(self) -> None:
        thread = self._thread
        if thread.region is None:
            return
        self._exit(thread.region, None, None, None)
        for inner in thread.contexts[thread.outer_contexts :]:
            inner.prev = False  # or it would turn autocast on again, when it ends
        thread.region = None
        thread.called_without_gradients.clear()
        self._open_regions -= 1

    def on_call(self, module: nn.Module, *, trainable: bool, validates: bool) -> None:
        is_on = torch.is_autocast_enabled("cuda")
        if is_on and torch.get_autocast_dtype("cuda") not in (self._type, torch.float32):
            self.refuse("the program turned autocast on with no context, or before it used CUDA")
        if self._type is None or self._has_own_contexts:
            return
        self._has_forward |= not validates
        self._has_trained |= trainable and torch.is_grad_enabled()
        if torch.is_inference_mode_enabled():
            # That mode puts this switch back when it ends, so no region can begin or end in it.
            if not self._thread.contexts:
                torch.set_autocast_dtype("cuda", self._type)
                torch.set_autocast_enabled("cuda", not validates)
        elif validates:
            self._close_region()
        elif self._thread.region is not None or not is_on:
            if self._thread.region is None:
                # It has noted by now that autocast is off, and would recompute so.
                if _is_within_checkpoint():
                    self.refuse("the first module of the forward pass is within a checkpoint")
                self._open_region()
            self._keep_casts_differentiable(module)

    def _keep_casts_differentiable(self, module: nn.Module) -> None:
        """Older releases reuse a weight's cast from under no_grad, and so lose its gradient."""
        called = self._thread.called_without_gradients
        if not torch.is_grad_enabled():
            called.add(id(module))
        elif id(module) in called:
            called.clear()
            torch.clear_autocast_cache()

    def on_scaler(self, scaler: GradScaler) -> None:
        if scaler is not self._scaler:
            self._scaler = None

    @contextlib.contextmanager
    def around_backward(self, *, goes_on: bool) -> Iterator[None]:
        self._has_backward = True
        reopens = goes_on and self._thread.region is not None
        self._close_region()
        scaled = self._scaler and self._scaler.scale(torch.zeros((), device="cuda"))
        yield
        del scaled
        if reopens:
            self._open_region()

    def around_step(self, optimizer: Optimizer, closure: Closure, step: Callable[[], Any]) -> Any:
        self._close_region()
        if closure is None:
            self._unscale(optimizer)
        loss = step()
        if closure is not None:
            self._unscale(optimizer)
        return loss

    def _unscale(self, optimizer: Optimizer) -> None:
        if self._scaler is None or not self._has_backward:
            return
        if is_in_backward():
            self.refuse("a GradScaler cannot serve optimizers that step within the backward pass")
        trained = [one for one in parameters_of(optimizer) if one.grad is not None and one.is_cuda]
        if any(one.dtype != torch.float32 for one in trained):
            self.refuse("a GradScaler needs parameters in fp32")
        if trained:
            idle: Any = types.SimpleNamespace(param_groups=[{"params": trained}], step=lambda: None)
            self._scaler.step(idle)
            self._scaler.update(1.0)

    def require_made(self, *, program_ended: bool) -> None:
        is_covered = self._has_trained if self._has_backward else self._has_forward
        if self._type is not None and not self._has_own_contexts and not is_covered:
            self.refuse("the forward pass calls no module, or only within compiled code")
