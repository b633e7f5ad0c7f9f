"""The turns at which a loop reads the extreme of a table: a schedule, or data that it slices.

An index tells no watch what it is used for. So a table is taken to be read by a loop if its length
is so many items for each of the loop's turns.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from vramcast.whole_run.survey import size_of

_SHORTEST = 8
_LONGEST = 5_000_000
_MOST_STAGES = 4  # of a schedule that are each visited


def is_table(value: Any) -> bool:
    """A list, or a row of numbers on the host."""
    is_row = type(value).__name__ in ("ndarray", "Tensor") and value.ndim == 1
    is_row = (
        is_row and not getattr(value, "is_cuda", False) and not getattr(value, "is_meta", False)
    )
    return (is_row or type(value) in (list, tuple)) and _SHORTEST <= len(value) <= _LONGEST


def _in_each_turn(length: int, turns: int) -> int | None:
    """The last turn may be short, or left out."""
    fitting = (one for one in (length // turns, -(-length // turns)) if one)
    return next((one for one in fitting if turns in (length // one, -(-length // one))), None)


def _notable(numbers: list[float]) -> set[int]:
    changes = (i for i in range(1, len(numbers)) if numbers[i] != numbers[i - 1])
    stages = list(itertools.islice(changes, _MOST_STAGES + 1))
    return {numbers.index(max(numbers)), *(stages if len(stages) <= _MOST_STAGES else ())}


def turns_to_run(
    tables: Iterable[Any], turns: int, steps: int | None, has_time: Callable[[], bool]
) -> set[int]:
    """`steps` are those in each turn, for a loop that takes no data from a table."""
    found: set[int] = set()
    orders: list[tuple[list[float], int]] = []  # which may be a shuffle of the data
    largest: set[tuple[int, int]] = set()  # samples, with the length of their table
    for table in tables:
        each = _in_each_turn(len(table), turns)
        if each is None or (steps and (len(table) % turns or (each > 1 and each % steps))):
            continue
        items = table.tolist() if hasattr(table, "tolist") else table
        if all(isinstance(one, int | float) for one in items):
            places = _notable(items)
            orders.append((items, each))
        elif steps is None:
            sizes = [size_of(one) for one in itertools.takewhile(lambda _: has_time(), items)]
            places = {sizes.index(max(sizes))} if sizes else set()
        else:
            continue
        found |= {place // each for place in places}
        largest |= {(place, len(table)) for place in places}
    for (order, each), (place, length) in itertools.product(orders, largest):
        if len(order) == length and (min(order), max(order)) == (0, length - 1) and place in order:
            found.add(order.index(place) // each)
    return found
