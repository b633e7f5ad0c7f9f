"""A run whose saved tensors are dropped, and made again by calling its members a second time."""

from __future__ import annotations

import contextlib
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from vramcast.rematerialization.arguments import Handed, Kept, Results, Returned
from vramcast.rematerialization.call_state import CallState
from vramcast.rematerialization.kept_products import KeptProducts

_thread = threading.local()


def is_repeating() -> bool:
    """Whether this thread is within a member's second call."""
    return getattr(_thread, "is_repeating", False)


class _Enough(Exception):
    """The last saved tensor has been made again, so the rest of the call is not needed."""


class _Placeholder:
    """What autograd holds in the place of a tensor. It keeps the run, and so its inputs, alive."""

    def __init__(self, run: RecomputedRun, tensor: Tensor) -> None:
        self.run = run
        self.kind = _kind_of(tensor)
        self.parameter = _parameter_of(tensor)
        self.tensor: Tensor | None = None

    def stands_for(self, tensor: Tensor) -> bool:
        """As far as can be told without its values. An argument comes back as a plain tensor."""
        parameters = {self.parameter, _parameter_of(tensor)} - {None}
        return self.kind == _kind_of(tensor) and len(parameters) <= 1


def _parameter_of(tensor: Tensor) -> int | None:
    whole = tensor if tensor._base is None else tensor._base
    return id(whole) if isinstance(whole, nn.Parameter) else None


def _kind_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, None if tensor.is_nested else tensor.shape


def _unpack(placeholder: _Placeholder) -> Tensor:
    if placeholder.tensor is None:
        placeholder.run.repeat()
    tensor, placeholder.tensor = placeholder.tensor, None
    assert tensor is not None
    return tensor


@dataclass
class _Call:
    module: nn.Module
    values: list[Any]  # the flattened arguments, with Kept or Handed for each tensor
    structure: TreeSpec
    state: CallState
    saves: range

    @property
    def name(self) -> str:
        return f"a recomputed {type(self.module).__name__}"

    def arguments(self, results: Results) -> Any:
        """A tensor that was passed twice is one object again, as MultiheadAttention wants."""
        tensors = {
            id(one): one.again(self.name) if isinstance(one, Kept) else one.again(results)
            for one in self.values
            if isinstance(one, Kept | Handed)
        }
        return tree_unflatten([tensors.get(id(one), one) for one in self.values], self.structure)

    def differed(self) -> RuntimeError:
        return RuntimeError(
            f"{self.name} did other work than the first time, so it depends on state that a "
            "plan cannot restore, or it is under torch.compile; take it out of the plan"
        )


class RecomputedRun:
    """One run, in one pass through the model."""

    def __init__(self, *, keeps_products: bool) -> None:
        self._calls: list[_Call] = []
        self._placeholders: list[weakref.ref[_Placeholder]] = []
        self._returned = Returned()
        self._products = KeptProducts(self._placeholders.__len__) if keeps_products else None

    def enter(
        self, module: nn.Module, args: Any, keywords: Any, scope: contextlib.ExitStack
    ) -> None:
        """A member's first call begins, and lasts as long as `scope`."""
        values, structure = tree_flatten((args, keywords))
        tensors = {id(one): one for one in values if isinstance(one, Tensor)}
        described = {key: self._returned.describe(one) for key, one in tensors.items()}
        gpu = next((one.device.index for one in tensors.values() if one.is_cuda), None)
        if gpu is None and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            gpu = torch.cuda.current_device()
        values = [described.get(id(one), one) for one in values]
        saves = range(len(self._placeholders), 0)
        self._calls.append(_Call(module, values, structure, CallState(module, gpu, values), saves))
        scope.enter_context(saved_tensors_hooks(self._pack, _unpack))
        if self._products is not None:
            scope.enter_context(self._products.keeping())

    def leave(self, result: Any, *, is_last: bool) -> None:
        """It has ended."""
        call = self._calls[-1]
        call.saves = range(call.saves.start, len(self._placeholders))
        self._returned.add(len(self._calls) - 1, tree_leaves(result))
        if is_last and self._products is not None:
            self._products.drop_unneeded()

    def _pack(self, tensor: Tensor) -> _Placeholder:
        placeholder = _Placeholder(self, tensor)
        self._placeholders.append(weakref.ref(placeholder))
        return placeholder

    def repeat(self) -> None:
        """Fills every placeholder that is still alive."""
        calls = [one for one in self._calls if one.saves.start < len(self._placeholders)]
        last_uses = {
            one.origin: number
            for number, call in enumerate(calls)
            for one in call.values
            if isinstance(one, Handed)
        }
        results: Results = {}
        with contextlib.ExitStack() as scope:
            scope.callback(setattr, _thread, "is_repeating", is_repeating())
            _thread.is_repeating = True
            scope.enter_context(contextlib.suppress(_Enough))
            products = self._products.handing_back() if self._products else None
            for number, call in enumerate(calls):
                made = self._call_again(call, results, products)
                results = {
                    origin: made[origin.place] if origin.member == number else results[origin]
                    for origin, last in last_uses.items()
                    if origin.member <= number < last
                }
                del made

    def _call_again(self, call: _Call, results: Results, products: Any) -> list[Any]:
        numbers = iter(call.saves)

        def fill(tensor: Tensor) -> None:
            number = next(numbers, None)
            if number is None:  # saved by a hook that was added after the plan's
                return
            placeholder = self._placeholders[number]()
            if placeholder is not None:
                if not placeholder.stands_for(tensor):
                    raise call.differed()
                placeholder.tensor = tensor.detach()
            if number + 1 == len(self._placeholders):
                raise _Enough

        def refuse(_: None) -> Tensor:
            raise RuntimeError(f"{call.name} runs a backward pass of its own, which no plan allows")

        with call.state.restored():
            args, keywords = call.arguments(results)
            with saved_tensors_hooks(fill, refuse), products or contextlib.nullcontext():
                made = call.module(*args, **keywords)
        if next(numbers, None) is not None:
            raise call.differed()
        return tree_leaves(made)
