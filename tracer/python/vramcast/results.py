"""The program's JSON answers as typed values. Sizes are in bytes, and None is "not known"."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from vramcast.pages import framed_report

Verdict = Literal["fits", "close", "oom"]
Kind = TypeVar("Kind", bound="Result")


@dataclass(frozen=True)
class Result:
    """`json` is the whole object, with the fields that have no attribute here."""

    json: Mapping[str, Any] = dataclasses.field(repr=False, compare=False)
    # The arguments of `vramcast report` that ask the same; none if it cannot.
    _question: tuple[str, ...] = dataclasses.field(
        default=(), repr=False, compare=False, kw_only=True
    )

    @classmethod
    def read(cls: type[Kind], json: Mapping[str, Any], **converted: object) -> Kind:
        """Each attribute is the field of its name, unless it is among `converted`."""
        known = {"_question": (), **json, "json": json, **converted}
        values = {one.name: known[one.name] for one in dataclasses.fields(cls)}
        return cls(**{name: _frozen(value) for name, value in values.items()})

    def _repr_html_(self) -> str | None:
        return framed_report(self._question) if self._question else None


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class Trace(Result):
    """A recording, which stands for its file wherever a path is taken."""

    path: Path
    gpu: str | None
    batch: int | None
    steps: int
    validation: bool
    parameters: int
    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class OutOfMemory(Result):
    """The request that fails."""

    step: int
    phase: str
    module: str | None
    operator: str | None
    source: str | None
    requested_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class Verified(Result):
    """PyTorch's own figures, from a run on a virtual card that can run out."""

    fits: bool
    peak_allocated_bytes: int
    peak_reserved_bytes: int


@dataclass(frozen=True)
class Outcome(Result):
    """How a job does on a card."""

    gpu: str | None
    batch: int | None
    verdict: Verdict
    fits: bool
    margin_bytes: int | None
    peak_allocated_bytes: int
    peak_device_bytes: int
    step_ms: float | None

    def __bool__(self) -> bool:
        # Otherwise `if simulate(...)` would say that everything fits.
        return self.fits


@dataclass(frozen=True)
class Prediction(Outcome):
    """What `simulate` says of one configuration."""

    capacity_bytes: int | None
    peak_reserved_bytes: int
    range_bytes: tuple[int, int | None]
    max_batch: int | None
    safe_batch: int | None
    oom: OutOfMemory | None
    assumptions: tuple[str, ...]
    verified: Verified | None


@dataclass(frozen=True)
class Option(Outcome):
    """Changes that `advise` offers together, and how the job does with them."""

    changes: tuple[str, ...]
    edits: tuple[str, ...]
    changes_results: bool
    needs_hardware: bool
    verified: Verified | None


@dataclass(frozen=True)
class Advice(Result):
    """The job as it is, and the options, best first."""

    now: Outcome
    options: tuple[Option, ...]
    plan_file: Path | None
    timed_out: bool


@dataclass(frozen=True)
class Choice(Outcome):
    """A set-up that `search` found, in the best way to run it."""

    world: int
    micro_batch: int | None
    sizes: Mapping[str, int | str]
    changes: tuple[str, ...]
    edits: tuple[str, ...]
    changes_results: bool
    samples_per_second: float | None
    tokens_per_second: float | None
    cost_per_hour: float | None
    hours: float | None
    cost: float | None
    confirmed: bool
    unbeaten: bool
    command: str


@dataclass(frozen=True)
class Search(Result):
    """The options, best first. It is true only if one fits."""

    options: tuple[Choice, ...]
    runs: int
    obstacles: tuple[str, ...]
    failures: tuple[Mapping[str, str], ...]
    timed_out: bool

    def __bool__(self) -> bool:
        return any(self.options)
