"""A run whose saved tensors are dropped, and made again from its tape."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from vramcast.rematerialization.caller import Caller
from vramcast.rematerialization.kept_products import KeptProducts
from vramcast.rematerialization.player import Player
from vramcast.rematerialization.recorder import Recorder
from vramcast.rematerialization.tape import Tape
from vramcast.rematerialization.tensors import Kept, shape_of

_unrecorded = torch._C.DisableTorchFunction


class _Placeholder:
    """What autograd holds in the place of a tensor. It keeps the run, and so its inputs, alive."""

    __slots__ = ("__weakref__", "kept", "kind", "run", "tensor")

    def __init__(self, run: RecomputedRun, tensor: Tensor, *, is_kept: bool) -> None:
        self.run = run
        self.kind = tensor.dtype, shape_of(tensor)
        # If the program writes to an outside tensor, the backward pass sees that without a plan.
        self.kept = Kept(tensor) if is_kept else None
        self.tensor: Tensor | Kept | None = None

    def fill(self, tensor: Tensor) -> bool:
        self.tensor = self.kept or tensor.detach()
        return self.kind == (tensor.dtype, shape_of(tensor))

    def __call__(self) -> Tensor:
        if self.tensor is None:
            self.run.repeat()
        tensor, self.tensor = self.tensor, None
        assert tensor is not None
        return tensor() if isinstance(tensor, Kept) else tensor


class RecomputedRun:
    """One run, in one pass through the model."""

    def __init__(self, model: nn.Module, *, keeps_products: bool) -> None:
        self._model = model
        self._tape = Tape()
        self._recorder = Recorder(self._tape)
        self._placeholders: list[weakref.ref[_Placeholder]] = []
        self._products = KeptProducts(self._recorder) if keeps_products else None

    def enter(
        self, module: nn.Module, args: Any, keywords: Any, scope: contextlib.ExitStack
    ) -> None:
        """A member's call begins, and lasts as long as `scope`."""
        self._recorder.begin(Caller(self._model, module), (args, keywords))
        scope.enter_context(saved_tensors_hooks(self._pack, lambda fetch: fetch()))
        if self._products is not None:
            scope.enter_context(self._products.keeping())
        scope.enter_context(self._recorder)

    def leave(self, result: Any, *, is_last: bool) -> None:
        """It has ended."""
        self._recorder.end(result)
        if is_last and self._products is not None:
            self._products.drop_unneeded()

    def notice_alias(self, tensor: Tensor) -> None:
        """Between two members, the program has taken its `.data` or its memory."""
        self._recorder.lend(tensor)

    def _pack(self, tensor: Tensor) -> Callable[[], Tensor]:
        with _unrecorded():
            if not self._recorder.note_save(tensor):
                return Kept(tensor)
            placeholder = _Placeholder(self, tensor, is_kept=self._recorder.is_outside(tensor))
        self._placeholders.append(weakref.ref(placeholder))
        return placeholder

    def _fill(self, number: int, tensor: Tensor) -> bool:
        placeholder = self._placeholders[number]()
        return placeholder is None or placeholder.fill(tensor)

    def repeat(self) -> None:
        """Fills every placeholder that is still alive."""
        player = Player(self._tape, self._fill)
        with self._products.handing_back(player) if self._products else contextlib.nullcontext():
            player.play()
