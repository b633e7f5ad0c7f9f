"""What a run's calls did. recorder.py writes it, and player.py does it again.

A tensor is a *slot*: a number, which holds no memory.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vramcast.rematerialization.caller import Caller
from vramcast.rematerialization.outside import Outside
from vramcast.rematerialization.outside_tensors import OutsideTensors
from vramcast.rematerialization.random_state import Bookmarks
from vramcast.rematerialization.switches import Switches
from vramcast.rematerialization.tensors import Geometry


@dataclass(slots=True)
class Use:
    """Stands for a tensor among a step's arguments."""

    slot: int
    requires_grad: bool
    is_leaf: bool
    was_written: bool  # since its last use, by a step or by code that the tape does not have


@dataclass(slots=True)
class Step:
    """One call of a PyTorch function. With none, a custom autograd function saved its argument."""

    function: Any
    args: list[Any]
    keywords: dict[str, Any]
    switches: Switches
    random: Bookmarks
    results: list[int] = field(default_factory=list)  # a slot for each tensor; 0 if it is not new
    saves: range = range(0)  # the placeholders that it fills


class Handed(NamedTuple):
    """What an earlier call of the run returned, or a view of that."""

    slot: int
    geometry: Geometry | None  # none: as it was returned


@dataclass(slots=True)
class Call:
    """Of a module that the plan names."""

    caller: Caller
    outside: OutsideTensors
    steps: list[Step | int] = field(default_factory=list)  # a slot: the program let go of it there
    sources: dict[int, Outside | Handed] = field(default_factory=dict)  # slots that no step makes

    def count_functions(self) -> int:
        """Among its steps."""
        return sum(type(one) is Step for one in self.steps)


@dataclass(slots=True)
class Tape:
    """Of one run."""

    calls: list[Call] = field(default_factory=list)
    last_needed: Step | None = None  # the rest changes nothing that was saved
    stops_at_save: bool = True  # within that step
