"""Writes that no count of versions shows: through `.data`, NumPy or a pointer.

A fingerprint would show them, but one for each activation and weight of each call would double
what a plan costs the device. So during a pass through the model, the program is watched instead,
and a fingerprint is taken only if it is about to make such a write. When the pass ends, one is
taken of what the program can still reach: the weights, all at once, and any activation that it has
kept. The runs of earlier passes that still await their backward pass are told of such writes too.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from vramcast.rematerialization import own_modes
from vramcast.rematerialization.fingerprints import Fingerprint, is_weight
from vramcast.rematerialization.functions import FUNCTIONS, Function, Role
from vramcast.rematerialization.outside import Outside
from vramcast.rematerialization.tensors import address_of, base_of, is_freed


class Listener(Protocol):
    """A run, which has dropped tensors that the backward pass would have seen change."""

    writes: UnseenWrites  # of its own pass

    def before_unseen_write(self, tensor: Tensor) -> None: ...

    def before_assignment(self, tensor: Tensor) -> None:
        """To its `.data`."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()  # of any pass, of any model


_thread = _Thread()


class UnseenWrites(own_modes.OwnMode):
    """Of one pass. It lies under the program's modes, since it comes and goes within theirs."""

    def __init__(self) -> None:
        self.aliased: set[int] = set()  # the addresses of tensors whose .data has been taken
        self.of_weights: weakref.WeakSet[Fingerprint] = weakref.WeakSet()  # once it is closed
        self.listeners = _thread.listeners
        self.on_function: Callable[..., Any] | None = None  # calls it, given its facts too
        self._is_handling = False  # and so off the stack for the moment
        earlier = {one.writes for one in self.listeners}
        self._aliased_earlier = {address for one in earlier for address in one.aliased}
        self._weights: set[int] = set()  # the addresses of those that wait; any alias may be older
        self._postponed: list[Callable[[], None]] | None = None
        # By address: with no fingerprint yet, and the tensor as the program knows it.
        self._waiting: defaultdict[int, list[tuple[weakref.ref[Outside], weakref.ref[Tensor]]]]
        self._waiting = defaultdict(list)

    def start(self) -> None:
        """While it is stopped, whoever sees the program's functions must call look_at()."""
        modes = own_modes.all_modes()
        if self not in modes and not self._is_handling:
            # That of set_default_device() insists on being lowest; a `with` block pops the top one.
            default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
            lowest = int(bool(modes) and modes[0] is default)
            own_modes.set_modes((*modes[:lowest], self, *modes[lowest:]))

    def stop(self) -> None:
        """It may be started again."""
        own_modes.set_modes(tuple(one for one in own_modes.all_modes() if one is not self))

    def __torch_function__(
        self, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        keywords = kwargs or {}
        if torch.compiler.is_compiling():
            return function(*args, **keywords)
        facts = FUNCTIONS[function]
        if facts.name != "data" or not is_lazy(args[0]):
            self.look_at(facts, args, keywords)
        if self.on_function is not None:
            function = functools.partial(self.on_function, function, facts)
        elif not facts.writes_aside:
            return function(*args, **keywords)
        postponed: list[Callable[[], None]] = []
        self._postponed = postponed if facts.writes_aside else None
        self._is_handling = True
        try:
            return function(*args, **keywords)
        finally:
            self._postponed, self._is_handling = None, False
            for action in postponed:
                action()

    def once_written(self, action: Callable[[], None]) -> None:
        """Does it as soon as the tensor that autograd is saving has its values."""
        if self._postponed is None:
            action()
        else:
            self._postponed.append(action)

    def look_at(self, function: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Before the program calls it."""
        if function.role is Role.EXPOSES:
            self._before_write(args[0])
        elif function.name == "data" and function.writes:
            for listener in self.listeners:
                listener.before_assignment(args[0])
        elif function.name == "data":
            self.aliased.add(address_of(args[0]))
        else:
            for one in function.written(args, keywords):
                if function.writes_aside or self._may_be_alias(address_of(one)):
                    self._before_write(one)

    def _may_be_alias(self, address: int) -> bool:
        return (
            address in self.aliased or address in self._aliased_earlier or address in self._weights
        )

    def _before_write(self, tensor: Tensor) -> None:
        for reference, _ in self._waiting.pop(address_of(tensor), ()):
            if (one := reference()) is not None:
                one.take_fingerprint()
        for listener in self.listeners:
            listener.before_unseen_write(tensor)

    def watch(self, one: Outside, tensor: Tensor) -> None:
        """`one` stands for `tensor`, and gets a fingerprint when it needs one."""
        self._waiting[one.address].append((weakref.ref(one), weakref.ref(base_of(tensor))))
        if one.is_parameter:
            self._weights.add(one.address)

    def close(self) -> None:
        """The pass has ended."""
        self.stop()
        weights: defaultdict[tuple[torch.device, torch.dtype], list[Outside]] = defaultdict(list)
        for address, waiting in self._waiting.items():
            for reference, original in waiting:
                one = reference()
                if one is None or one.is_copied or is_freed(one.tensor):
                    continue
                if one.is_parameter and is_weight(one.tensor):
                    weights[one.tensor.device, one.tensor.dtype].append(one)
                elif original() is not None or address in self.aliased:
                    one.take_fingerprint()
        self._waiting.clear()
        for alike in weights.values():
            fingerprint = Fingerprint([one.tensor for one in alike], of_weights=True)
            self.of_weights.add(fingerprint)
            for row, one in enumerate(alike):
                one.fingerprint = fingerprint, row
