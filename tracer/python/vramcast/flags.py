"""The program's flags as keyword arguments: `--alloc-conf` is `alloc_conf`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Literal

from vramcast.keywords import SIZES, File, QuestionOptions, RunOptions, SearchOptions, Size

_SIZES = (*SIZES, "host_memory")


class TraceFlags(RunOptions, total=False):
    """Those of `trace run`."""

    catalogue: File
    enforce: bool
    host_memory: Size
    shareable: bool
    keep: File | Sequence[File]
    allow_uploads: bool
    allow_commands: bool
    once: bool


class QuestionFlags(QuestionOptions, total=False):
    """Those that `simulate` and `advise` share."""

    catalogue: File
    verify: bool


class SimulateFlags(QuestionFlags, total=False):
    """Those of `simulate`."""

    max_batch: bool
    max: str
    scale: str | Sequence[str]
    retrace: bool


class AdviseFlags(QuestionFlags, total=False):
    """Those of `advise`."""

    plan: File
    whole_modules: bool
    no_offload: bool
    same_results: bool
    time_limit: float
    retrace: bool


class SearchFlags(SearchOptions, total=False):
    """Those of `search`."""

    catalogue: File
    max: str
    over: Mapping[str, Sequence[object]]
    price: Mapping[str, float]
    best: Literal["time", "cost", "gpus"]
    samples: float | str
    tokens: float | str
    same_results: bool
    no_remedies: bool
    time_limit: float
    processes: int
    host_memory: Size
    plan: File
    output: File


def _uses(given: object) -> Sequence[object]:
    """Of one flag. A mapping has one for each name, as NAME=A,B."""
    if isinstance(given, Mapping):
        return [f"{name}={','.join(map(str, _uses(values)))}" for name, values in given.items()]
    return given if isinstance(given, list | tuple | range) else [given]


def as_words(flags: Mapping[str, object]) -> list[str]:
    """The program checks them, so that both refuse the same things in the same words."""
    words = []
    # A flag that needs a value, and was given True, must not take the next flag for it.
    for name, given in sorted(flags.items(), key=lambda one: one[1] is True):
        for value in _uses(given):
            if value is None or value is False:
                continue
            words.append("--" + name.replace("_", "-"))
            if isinstance(value, os.PathLike):
                words.append(os.fspath(value))
            elif value is not True:
                words.append(
                    f"{value}B" if name in _SIZES and isinstance(value, int) else str(value)
                )
    return words
