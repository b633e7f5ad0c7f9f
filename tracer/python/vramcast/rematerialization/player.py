"""Does again what a tape says, to make the tensors that its steps saved."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from vramcast import planned_calls
from vramcast.rematerialization import own_modes, random_state, switches
from vramcast.rematerialization.outside import Scratch
from vramcast.rematerialization.tape import Call, Handed, Step, Tape, Use
from vramcast.rematerialization.tensors import geometry_of, tensors_in, version_of

# Takes the number of a save and its tensor, and says whether that is like the first one.
Fill = Callable[[int, Tensor], bool]


class _Enough(Exception):
    """The last saved tensor has been made again, so the rest of the step is not needed."""


class _WithGradient(torch.autograd.Function):
    """An alias that needs a gradient. It is neither a leaf nor a view, so it can be written to."""

    @staticmethod
    def forward(_context: Any, tensor: Tensor, _needs_gradient: Tensor) -> Tensor:
        return tensor.detach()


def _with_gradient(tensor: Tensor) -> Tensor:
    with torch.enable_grad():
        anchor = torch.empty(0, device="cpu", dtype=torch.float32, requires_grad=True)
        return _WithGradient.apply(tensor, anchor)  # type: ignore[no-any-return]


def _refuse(_: None) -> Tensor:
    raise AssertionError("no backward pass goes through the graph that playing a tape builds")


class Player:
    """Plays a tape once."""

    def __init__(self, tape: Tape, fill: Fill) -> None:
        self.step: Step | None = None  # the one that is under way
        self._tape = tape
        self._fill = fill
        self._tensors: dict[int, Tensor] = {}  # by slot
        self._versions: dict[int, int] = {}  # at their last uses
        self._scratch: Scratch = {}
        self._saves = iter(range(0))
        self._switches = switches.current()
        self._generators: dict[int, random_state.Bookmarks] = {}  # where they were, by id()

    def play(self) -> None:
        """PyTorch's switches and generators are left as they were found."""
        last_uses = {
            source.slot: number
            for number, call in enumerate(self._tape.calls)
            for source in call.sources.values()
            if type(source) is Handed
        }
        found, modes = self._switches, own_modes.all_modes()
        try:
            own_modes.set_modes(own_modes.programs_modes())
            with saved_tensors_hooks(self._pack, _refuse), contextlib.suppress(_Enough):
                for number, call in enumerate(self._tape.calls):
                    awaited = {one for one, last in last_uses.items() if last > number}
                    self._play_call(call, awaited)
        finally:
            self._tensors.clear()
            switches.change(self._switches, found)
            own_modes.set_modes(modes)
            for bookmarks in self._generators.values():
                random_state.go_to(bookmarks)

    def _play_call(self, call: Call, awaited: set[int]) -> None:
        self._call = call
        tensors = self._tensors
        is_last = False
        torch.autocast_increment_nesting()
        try:
            for step in call.steps:
                if not isinstance(step, int):
                    self._play_step(step)
                elif step not in awaited:
                    tensors.pop(step, None)
        except _Enough:
            is_last = True
        finally:
            if torch.autocast_decrement_nesting() == 0:
                torch.clear_autocast_cache()
        self._tensors = {} if is_last else {one: tensors[one] for one in awaited & tensors.keys()}
        tensors.clear()
        self._scratch.clear()
        planned_calls.note(call.count_functions())
        if is_last:
            raise _Enough

    def _play_step(self, step: Step) -> None:
        if step.switches is not self._switches:
            switches.change(self._switches, step.switches)
            self._switches = step.switches
        real = self._real
        args = [real(one) for one in step.args]
        keywords = {name: real(one) for name, one in step.keywords.items()}
        if step.random:
            for generator, _ in step.random:
                if id(generator) not in self._generators:
                    self._generators[id(generator)] = random_state.bookmark([generator])
            random_state.go_to(step.random)
        self.step, self._saves = step, iter(step.saves)
        result = (step.function or self._pack)(*args, **keywords)
        self.step = None
        if next(self._saves, None) is not None:
            raise self._differed(step)
        if step is self._tape.last_needed:
            raise _Enough
        if isinstance(result, Tensor):
            made = [result]
        elif wait := getattr(result, "wait", None):  # the program's own wait is not on the tape
            made = []
            wait()
        else:
            made = list(tensors_in(result))
        if len(made) != len(step.results):
            raise self._differed(step)
        for slot, tensor in zip(step.results, made, strict=True):
            if slot:
                self._tensors[slot], self._versions[slot] = tensor, version_of(tensor)

    def _pack(self, tensor: Tensor) -> None:
        step = self.step
        if step is None or not step.saves:  # the program had hooks of its own around it
            return
        number = next(self._saves, None)
        if number is None or not self._fill(number, tensor):
            raise self._differed(step)
        if step is self._tape.last_needed and self._tape.stops_at_save and number == step.saves[-1]:
            raise _Enough

    def _differed(self, step: Step) -> Exception:
        name = getattr(step.function, "__name__", "a custom function")
        return self._call.caller.error(f"calls {name}, which did other work than the first time")

    def _real(self, value: Any) -> Any:
        kind = type(value)
        if kind is Use:
            return self._tensor(value)
        if kind is tuple or kind is list:
            return kind([self._real(one) for one in value])
        if kind is slice:
            return slice(self._real(value.start), self._real(value.stop), self._real(value.step))
        if kind is dict:
            return {key: self._real(one) for key, one in value.items()}
        return value

    def _tensor(self, use: Use) -> Tensor:
        tensor = self._tensors.get(use.slot)
        if tensor is None:
            tensor = self._from_source(use)
        version = version_of(tensor)
        if use.was_written and version == self._versions[use.slot]:
            raise self._call.caller.error(
                f"has a tensor of shape {[*tensor.shape]} changed in place by code that cannot be "
                "recorded, such as TorchScript or an extension"
            )
        if tensor.is_leaf != use.is_leaf or tensor.requires_grad != use.requires_grad:
            tensor = tensor.detach()
            tensor = (
                tensor.requires_grad_(use.requires_grad) if use.is_leaf else _with_gradient(tensor)
            )
        self._tensors[use.slot], self._versions[use.slot] = tensor, version
        return tensor

    def _from_source(self, use: Use) -> Tensor:
        source = self._call.sources[use.slot]
        if isinstance(source, Handed):
            tensor = self._tensors[source.slot]
            if source.geometry is None or source.geometry == geometry_of(tensor):
                return tensor
            return tensor.as_strided(*source.geometry)
        return self._call.outside.again(source, self._scratch)
