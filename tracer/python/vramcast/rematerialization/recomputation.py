"""A run whose saved tensors are dropped, and made again from its tape."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from vramcast import planned_calls
from vramcast.rematerialization.caller import Caller
from vramcast.rematerialization.kept_products import KeptProducts
from vramcast.rematerialization.player import Player
from vramcast.rematerialization.recorder import Recorder
from vramcast.rematerialization.saved_tensors import Dropped, Staying
from vramcast.rematerialization.tape import Tape
from vramcast.rematerialization.tensors import address_of, bytes_of, is_blank, is_dense, shape_of
from vramcast.rematerialization.unseen_writes import UnseenWrites

_unrecorded = torch._C.DisableTorchFunction


def _take_values(tensor: Tensor, source: Tensor) -> None:
    """A copy, so that the memory in use does not depend on what the program has kept."""
    if is_dense(tensor) and not is_blank(tensor) and address_of(tensor) != address_of(source):
        ours, theirs = bytes_of(tensor), bytes_of(source.detach())
        if len(ours) == len(theirs):
            ours.copy_(theirs)


class _Placeholder(Dropped):
    """It keeps the run, and so its inputs, alive."""

    __slots__ = ("_is_filled", "_kind", "_member", "_run", "_tensor", "_written")

    def __init__(
        self, run: RecomputedRun, member: int, tensor: Tensor, *, is_outside: bool
    ) -> None:
        # If the program writes to an outside tensor, the backward pass sees that without a plan.
        super().__init__(tensor, is_kept=is_outside)
        self._run, self._member = run, member
        self._is_filled = False
        self._tensor: Tensor | None = None
        self._written: Tensor | None = None  # in the original's storage
        if not is_outside:
            self._kind = tensor.dtype, shape_of(tensor)

    def fill(self, tensor: Tensor) -> bool:
        self._is_filled = True
        if self.kept is not None:
            return True
        self._tensor = tensor.detach()
        return self._kind == (tensor.dtype, shape_of(tensor))

    def __call__(self) -> Tensor | None:
        if not self._is_filled:
            self._run.repeat(self._member)
        tensor, self._tensor, self._is_filled = self._tensor, None, False
        self.catch_up()
        if self.kept is not None:
            return self.kept()
        source = self.survivor() if self._written is None else self._written
        if tensor is not None and source is not None:
            _take_values(tensor, source)
        return tensor

    def keep_if_in(self, tensor: Tensor) -> None:
        """It is about to be written to, by code that is not on the tape."""
        if self.kept is None and self.is_in(tensor):
            self._written = tensor.detach()


class RecomputedRun:
    """One run, in one pass through the model."""

    def __init__(self, model: nn.Module, writes: UnseenWrites, treatment: str) -> None:
        self._is_nested = treatment == "nested"
        self._members: list[
            tuple[int, Tape]
        ] = []  # each one's first placeholder, and the tape then
        self._model = model
        self._tape = Tape()
        self._recorder = Recorder(self._tape, writes)
        self.writes = writes
        self._is_recording = False
        self._placeholders: list[weakref.ref[_Placeholder]] = []
        self._staying: list[weakref.ref[Staying]] = []
        self._first_of_call = 0  # among the placeholders
        self._products = KeptProducts(self._recorder, writes) if treatment == "selective" else None

    def enter(self, module: nn.Module, arguments: Any, scope: contextlib.ExitStack) -> None:
        """A member's call begins, and lasts as long as `scope`."""
        self.writes.stop()  # or it would be shown each of the recorder's own questions
        self._is_recording, self._first_of_call = True, len(self._placeholders)
        self._recorder.begin(Caller(self._model, module), arguments)
        scope.enter_context(saved_tensors_hooks(self._pack, lambda fetch: fetch()))
        if self._products is not None:
            scope.enter_context(self._products.keeping())
        scope.enter_context(self._recorder)

    def leave(self, result: Any, *, is_last: bool) -> None:
        """It has ended."""
        self._recorder.end(result)
        planned_calls.note(self._tape.calls[-1].count_functions())
        if self._is_nested:
            so_far = dataclasses.replace(self._tape, calls=[*self._tape.calls])
            self._members.append((self._first_of_call, so_far))
        if is_last and self._products is not None:
            self._products.drop_unneeded()
        self._is_recording = False
        self.writes.start()

    def withdraw(self) -> None:
        """In the place of leave(), for a function that turned out to be none of its members."""
        if len(self._placeholders) > self._first_of_call:
            self.leave(None, is_last=False)
            return
        self._recorder.end(None)
        self._tape.calls.pop()
        self._is_recording = False

    def before_unseen_write(self, tensor: Tensor) -> None:
        """The tape has a member's writes to what it has made, or has been handed."""
        if self._products is not None:
            self._products.spoil(tensor)
        if self._recorder.has_returned(tensor):
            if not self._is_recording:
                self._recorder.lend(tensor)
            elif not self._is_nested:  # in which an earlier member's tape ends before that write
                return
        if self._recorder.has_saved(tensor):
            ended = self._placeholders[: self._first_of_call if self._is_recording else None]
            for placeholder in filter(None, (one() for one in ended)):
                placeholder.keep_if_in(tensor)

    def before_assignment(self, tensor: Tensor) -> None:
        """To its `.data`."""
        for references in (self._placeholders, self._staying):
            for saved in filter(None, (one() for one in references)):
                saved.follow_assignment(tensor)

    def _pack(self, tensor: Tensor) -> Callable[[], Tensor | None]:
        with _unrecorded():
            if not self._recorder.note_save(tensor):
                staying = Staying(tensor)
                self._staying.append(weakref.ref(staying))
                return staying
            is_outside = self._recorder.is_outside(tensor)
            placeholder = _Placeholder(self, len(self._members), tensor, is_outside=is_outside)
        self._placeholders.append(weakref.ref(placeholder))
        return placeholder

    def _fill(self, first: int, number: int, tensor: Tensor) -> bool:
        placeholder = self._placeholders[number]() if number >= first else None
        return placeholder is None or placeholder.fill(tensor)

    def repeat(self, member: int) -> None:
        """Fills every placeholder that is still alive; in a nested run, those of that member."""
        first, tape = self._members[member] if member < len(self._members) else (0, self._tape)
        player = Player(tape, functools.partial(self._fill, first))
        with self._products.handing_back(player) if self._products else contextlib.nullcontext():
            player.play()
