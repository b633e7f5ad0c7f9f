"""The tensors that a run's members are given: kept, or to be had from an earlier member again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

Results = dict["Origin", Tensor]


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that a storage, sizes and strides describe in full."""
    return (
        type(value) is Tensor
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
        and not value.is_inference()
    )


def storage_of(tensor: Tensor) -> StorageWeakRef:
    """A key that keeps no memory alive, and that no later storage can be mistaken for."""
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _with_gradient(tensor: Tensor, wanted: bool) -> Tensor:
    """Never a leaf, whose casts autocast would keep and which cannot be written to."""
    if tensor.requires_grad == wanted:
        return tensor
    return tensor.detach().requires_grad_().view_as(tensor) if wanted else tensor.detach()


class Origin(NamedTuple):
    """A member, and a place among its flattened results."""

    member: int
    place: int


class Kept:
    """Detached, because its graph holds the run, and a cycle through autograd is never freed."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor if tensor.grad_fn is None else tensor.detach()
        self._requires_grad = tensor.requires_grad
        self._version = None if tensor.is_inference() else tensor._version

    def again(self, owner: str) -> Tensor:
        """As it was given to `owner`."""
        if self._version is not None and self._tensor._version != self._version:
            raise RuntimeError(
                f"a tensor that {owner} needs in the backward pass was changed in place; "
                "make the plan again, from a trace of this program"
            )
        with torch.enable_grad():
            return _with_gradient(self._tensor, self._requires_grad)


@dataclass(frozen=True)
class Handed:
    """What an earlier member returned, or a view of that."""

    origin: Origin
    geometry: tuple[tuple[int, ...], tuple[int, ...], int]
    requires_grad: bool

    def again(self, results: Results) -> Tensor:
        """From the results of the members that have been repeated."""
        tensor = results[self.origin]
        if geometry_of(tensor) != self.geometry:
            tensor = tensor.as_strided(*self.geometry)
        return _with_gradient(tensor, self.requires_grad)


def geometry_of(tensor: Tensor) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """Sizes, strides and offset."""
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


class Returned:
    """What a run's members have returned so far, without holding it."""

    def __init__(self) -> None:
        self._origins: dict[StorageWeakRef, tuple[Origin, torch.dtype, int]] = {}

    def add(self, member: int, results: list[Any]) -> None:
        """`results` are flattened."""
        for place, one in enumerate(results):
            if is_plain(one):
                self._origins[storage_of(one)] = Origin(member, place), one.dtype, one._version

    def describe(self, tensor: Tensor) -> Kept | Handed:
        """One that was written to between two members cannot be made again."""
        known = self._origins.get(storage_of(tensor)) if is_plain(tensor) else None
        if known is None or known[1:] != (tensor.dtype, tensor._version):
            return Kept(tensor)
        return Handed(known[0], geometry_of(tensor), tensor.requires_grad)
