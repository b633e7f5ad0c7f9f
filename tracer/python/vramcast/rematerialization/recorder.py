"""Writes a tape while a run's calls are made.

What the tape cannot make again is kept instead, as an outside tensor. That is any tensor that no
step returned, such as one from NumPy, TorchScript or an extension, and any that is *exposed*: code
that cannot be seen has been given its memory, or probably will be.
"""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves

from vramcast.rematerialization import own_modes, random_state, switches
from vramcast.rematerialization.caller import Caller
from vramcast.rematerialization.functions import FUNCTIONS, Function, Role
from vramcast.rematerialization.outside_tensors import OutsideTensors
from vramcast.rematerialization.tape import Call, Handed, Step, Tape, Use
from vramcast.rematerialization.tensors import (
    address_of,
    bytes_of,
    geometry_of,
    is_dense,
    is_parameter,
    is_plain,
    storage_of,
    tensors_in,
    version_of,
)
from vramcast.rematerialization.unseen_writes import UnseenWrites

_CONSTANTS = frozenset((int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size))


class _Known(weakref.ref[Tensor]):
    """A tensor that has a slot."""

    __slots__ = ("key", "slot", "version")
    key: int
    slot: int
    version: int


def _is_in_custom_function() -> bool:
    """In the forward() of one, which is where extensions launch their kernels."""
    return not torch._C._is_fwd_grad_enabled()


def _is_unrecordable() -> bool:
    """Tensors made under vmap() or inference_mode() are of no use outside it."""
    return torch._C._are_functorch_transforms_active() or torch.is_inference_mode_enabled()


def _is_shared_with_host(tensor: Tensor) -> bool:
    """With NumPy, or with whatever else lent the memory."""
    return (
        tensor.is_cpu
        and type(tensor) is Tensor
        and is_dense(tensor)
        and not tensor.untyped_storage().resizable()
    )


def _overwrite(tensor: Tensor, source: Tensor) -> None:
    bytes_of(tensor).copy_(bytes_of(source))


class Recorder(own_modes.OwnMode):
    """Of one run. Between begin() and end(), it must be the innermost mode."""

    def __init__(self, tape: Tape, writes: UnseenWrites) -> None:
        self.tape = tape
        self._writes = writes
        self._saved: set[int] = set()  # addresses
        self.step: Step | None = None  # the one that is under way
        self.saves = 0
        self.exposed: dict[int, StorageWeakRef] = {}  # by address
        self._blank: dict[int, StorageWeakRef] = {}  # made to be written to, and not yet used
        self._slots = itertools.count(1)
        self._known: dict[int, _Known] = {}  # by id()
        self._returned: dict[int, tuple[StorageWeakRef, int, torch.dtype, int]] = {}  # by address
        self._switches: switches.Switches = []
        self._given: list[torch.Generator] = []  # to the step that is being noted
        self._has_array = False  # the same

    def begin(self, caller: Caller, arguments: Any) -> None:
        """A call begins."""
        self._call = Call(caller, OutsideTensors(caller, self._writes))
        self.tape.calls.append(self._call)
        gpus = set()
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            gpus.add(torch.cuda.current_device())
        for one in tensors_in(arguments):
            if one.is_cuda:
                gpus.add(one.get_device())
            if self._handed(one) is None:
                self._call.outside.add_argument(one)
        self._generators = random_state.default_generators(gpus)

    @property
    def caller(self) -> Caller:
        """Of the latest call."""
        return self._call.caller

    def end(self, result: Any) -> None:
        """It has ended. What it made and did not return is an outside tensor to later calls."""
        for one in [result] if type(result) is Tensor else tree_leaves(result):
            if is_plain(one) and self._is_made(one):
                slot = self._known[id(one)].slot
                self._returned[address_of(one)] = storage_of(one), slot, one.dtype, one._version
        self._known.clear()
        self._blank.clear()

    def __torch_function__(
        self, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        keywords = kwargs or {}
        if torch.compiler.is_compiling():
            return function(*args, **keywords)
        facts = FUNCTIONS[function]
        if facts.name == "data" and is_lazy(args[0]):  # it is being given its shape
            return function(*args, **keywords)
        self._writes.look_at(facts, args, keywords)
        if facts.role is Role.COMPUTES and self.step is None and not _is_unrecordable():
            return self._record(function, facts, args, keywords)
        if facts.role is Role.EXPOSES:
            self.lend(args[0])
        return function(*args, **keywords)

    def _record(self, function: Any, facts: Function, args: Any, keywords: dict[str, Any]) -> Any:
        written = facts.written(args, keywords)
        if self._blank:
            self._settle_blanks(facts, written, (args, keywords))
        step = self._noted(function, args, keywords)
        for one in written:
            self._call.outside.before_write(address_of(one))
        if facts.may_draw:
            step.random = random_state.bookmark(self._generators + self._given)
        first_save, self.step = self.saves, step
        try:
            result = function(*args, **keywords)
        finally:
            self.step = None
        step.saves = range(first_save, self.saves)
        if facts.may_draw:  # as attention may
            step.switches = switches.settled(step.switches)
        if isinstance(result, Tensor):
            step.results.append(self._add_result(result, facts))
        else:
            step.results.extend(self._add_result(one, facts) for one in tensors_in(result))
        self._call.steps.append(step)
        # Through .data, a saved tensor can be written to, and the backward pass sees that.
        if step.saves or (written and self.saves and (self._writes.aliased or facts.writes_aside)):
            self.tape.last_needed = step
            self.tape.stops_at_save = bool(step.saves) and not facts.writes_aside
        return result

    def _settle_blanks(self, facts: Function, written: list[Tensor], given: Any) -> None:
        """One that is read before any step has written to it was filled by unseen code."""
        for one in written if facts.overwrites() else ():
            self._blank.pop(address_of(one), None)
        if facts.leaves_empty or facts.fills or facts.only_views(given[0]):
            return
        for one in tensors_in(given):
            if self._blank.pop(address_of(one), None) is not None:
                self._expose(one)

    def has_returned(self, tensor: Tensor) -> bool:
        """Whether a call has returned its memory."""
        return address_of(tensor) in self._returned

    def has_saved(self, tensor: Tensor) -> bool:
        """Whether a step may have saved its memory."""
        return address_of(tensor) in self._saved

    def lend(self, tensor: Tensor) -> None:
        """Unseen code may write to it, and the backward pass must see that in what was saved."""
        if _is_unrecordable() or is_parameter(tensor):
            return
        slot = None
        if self._is_made(tensor):
            slot = self._known[id(tensor)].slot
        elif (returned := self._returned.get(address_of(tensor))) is not None:
            slot = next(self._slots)
            self._call.sources[slot] = Handed(returned[1], None)
        if slot is not None and address_of(tensor) in self._saved and is_dense(tensor):
            overwrite = functools.partial(_overwrite, source=tensor.detach())
            step = Step(
                overwrite,
                [Use(slot, requires_grad=False, is_leaf=True, was_written=False)],
                {},
                self._switches,
                [],
            )
            self._call.steps.append(step)
            self.tape.last_needed, self.tape.stops_at_save = step, False
        self._expose(tensor)

    def is_outside(self, tensor: Tensor) -> bool:
        """Whether its memory is that of a tensor that is kept in any case."""
        address = address_of(tensor)
        return address in self._call.outside or address in self.exposed

    def note_save(self, tensor: Tensor) -> bool:
        """Autograd saves a tensor. Returns whether playing the tape will save it again."""
        if self.step is None:
            if not self._is_made(tensor) and self._handed(tensor) is None:
                return False
            step = self._noted(None, (tensor,), {})
            step.saves = range(self.saves, self.saves + 1)
            self._call.steps.append(step)
            self.tape.last_needed, self.tape.stops_at_save = step, True
        self.saves += 1
        self._saved.add(address_of(tensor))
        return True

    def _is_made(self, tensor: Tensor) -> bool:
        return (
            id(tensor) in self._known
            and address_of(tensor) not in self._blank
            and not self.is_outside(tensor)
        )

    def _noted(self, function: Any, args: Any, keywords: dict[str, Any]) -> Step:
        self._given, self._has_array = [], False
        if (now := switches.current()) != self._switches:
            self._switches = now
        note = self._note
        return Step(
            function,
            [one if type(one) in _CONSTANTS else note(one) for one in args],
            {name: one if type(one) in _CONSTANTS else note(one) for name, one in keywords.items()},
            self._switches,
            [],
        )

    def _note(self, value: Any) -> Any:
        """An argument, with a Use for each tensor, and with nothing that could change."""
        kind = type(value)
        if kind in _CONSTANTS:
            return value
        if isinstance(value, Tensor):
            return self._use(value)
        if isinstance(value, tuple):
            return tuple([self._note(one) for one in value])
        if isinstance(value, list | collections.deque):
            return [self._note(one) for one in value]
        if kind is slice:
            return slice(self._note(value.start), self._note(value.stop), self._note(value.step))
        if kind is dict:
            return {key: self._note(one) for key, one in value.items()}
        if isinstance(value, torch.Generator):
            self._given.append(value)
        elif (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
            self._has_array = True
            return value.copy(order="K")
        return value

    def _use(self, tensor: Tensor) -> Use:
        known = self._known.get(id(tensor))
        if known is None:
            return Use(self._add_source(tensor), tensor.requires_grad, tensor.is_leaf, False)
        before, known.version = known.version, version_of(tensor)
        return Use(known.slot, tensor.requires_grad, tensor.is_leaf, before != known.version)

    def _add_source(self, tensor: Tensor) -> int:
        if (handed := self._handed(tensor)) is not None:
            slot = self._remember(tensor)
            self._call.sources[slot] = handed
            return slot
        is_exposed = not is_parameter(tensor) and (
            address_of(tensor) in self.exposed
            or _is_in_custom_function()
            or _is_shared_with_host(tensor)
        )
        if is_exposed:
            self._expose(tensor)
        slot = next(self._slots) if is_exposed else self._remember(tensor)
        self._call.sources[slot] = self._call.outside.add(tensor, is_exposed=is_exposed)
        return slot

    def _handed(self, tensor: Tensor) -> Handed | None:
        """One that was written to between two calls cannot be made again."""
        found = self._returned.get(address_of(tensor)) if self._returned else None
        if found is None or not is_plain(tensor) or found[2:] != (tensor.dtype, tensor._version):
            return None
        return Handed(found[1], geometry_of(tensor))

    def _add_result(self, tensor: Tensor, facts: Function) -> int:
        # Zeros that an extension has added to cannot be told from others.
        is_for_extension = facts.fills and _is_in_custom_function()
        if is_for_extension or (self._has_array and _is_shared_with_host(tensor)):
            self._expose(tensor)
        if id(tensor) in self._known or (self.exposed and address_of(tensor) in self.exposed):
            return 0
        if facts.leaves_empty and is_dense(tensor):
            self._blank[address_of(tensor)] = storage_of(tensor)
        return self._remember(tensor)

    def _remember(self, tensor: Tensor) -> int:
        known = self._known[id(tensor)] = _Known(tensor, self._forget)
        known.key, known.slot = id(tensor), next(self._slots)
        known.version = version_of(tensor)
        return known.slot

    def _forget(self, known: _Known) -> None:
        if self._known.pop(known.key, None) is not None:
            self._call.steps.append(known.slot)

    def _expose(self, tensor: Tensor) -> None:
        """From now on, its memory is an outside tensor's, and a new one each time it is read."""
        address = address_of(tensor)
        if address in self.exposed or not is_dense(tensor):
            return
        self.exposed[address] = storage_of(tensor)
        self._returned.pop(address, None)
        for known in list(self._known.values()):
            if (other := known()) is not None and address_of(other) == address:
                del self._known[known.key]
