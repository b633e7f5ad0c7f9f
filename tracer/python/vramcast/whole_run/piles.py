"""Makes what a program keeps on the GPU as large as the rounds that were passed over would have."""

from __future__ import annotations

import collections
import itertools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

Pile = list[Any] | collections.deque[Any]


def _is_kept(value: Any) -> bool:
    return type(value) is torch.Tensor and value.is_cuda


def _like(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Whole numbers may be used as indices. Floats are left unknown, which costs nothing."""
    return tensor.new_empty(shape) if tensor.is_floating_point() else tensor.new_zeros(shape)


def _latest(pile: Pile, count: int) -> list[Any]:
    return list(itertools.islice(reversed(pile), count))[::-1]


def tensors_in_round(pile: Pile, count: int) -> list[int]:
    """The bytes of each on the GPU, among the last `count` items."""
    return [one.nbytes for one in tree_leaves(_latest(pile, count)) if _is_kept(one)]


def extend(pile: Pile, count: int, rounds: int, *, allocates: bool) -> None:
    """Repeats its last `count` items. Unless it `allocates`, they are the very same tensors."""
    latest = _latest(pile, count)
    if isinstance(pile, collections.deque) and pile.maxlen is not None:
        rounds = min(rounds, pile.maxlen)
    if not allocates:
        pile.extend(latest * rounds)
        return
    for _ in range(rounds):
        pile.extend(tree_map_only(_is_kept, lambda one: _like(one, one.shape), latest))


def extend_keys(history: dict[Any, Any], in_round: int, count: int) -> None:
    """One that has an entry for each step or epoch gets so many more."""
    keys = list(itertools.islice(reversed(history), in_round + 1))
    if len(keys) < 2 or not all(isinstance(one, int) for one in keys):
        return
    last, step = int(keys[0]), int(keys[0]) - int(keys[1])
    if step > 0 and int(keys[0]) - int(keys[-1]) == step * in_round:
        history.update(
            dict.fromkeys(range(last + step, last + step * count + 1, step), history[last])
        )


def lengthened(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    """One with so many more."""
    return _like(tensor, (len(tensor) + rows, *tensor.shape[1:]))
