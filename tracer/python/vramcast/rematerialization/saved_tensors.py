"""What autograd holds in the place of the tensors that a run saves."""

from __future__ import annotations

import weakref

import torch
from torch import Tensor

from vramcast.rematerialization.tensors import shape_of, version_of

_next_node = torch._C._autograd._get_sequence_nr


class Kept:
    """For one that stays where it is. It is checked as autograd would check it."""

    __slots__ = ("_tensor", "_version")

    def __init__(self, tensor: Tensor, *, is_input: bool = False) -> None:
        # A result's graph holds this, and a cycle through autograd is never freed.
        self._tensor = tensor if is_input or tensor.is_leaf else tensor.detach()
        self._version = version_of(tensor)

    def __call__(self) -> Tensor:
        if version_of(self._tensor) != self._version:
            raise RuntimeError(
                f"a tensor of shape {list(shape_of(self._tensor))} that the backward pass needs "
                "has been modified by an inplace operation; that is an error without a plan too"
            )
        return self._tensor


class Dropped:
    """For one that is let go of, unless it turns out that it must be `kept`."""

    __slots__ = ("__weakref__", "_next_node", "_original", "kept")

    def __init__(self, tensor: Tensor) -> None:
        self.kept: Kept | None = None
        self._original = weakref.ref(tensor)
        self._next_node = _next_node()

    def follow_assignment(self, tensor: Tensor) -> None:
        """To its `.data`. Autograd sees that in an operator's inputs, but not in its results."""
        if self._original() is tensor:
            node = tensor.grad_fn
            if node is None or node._sequence_nr() + 1 != self._next_node:
                self.kept = Kept(tensor, is_input=True)
