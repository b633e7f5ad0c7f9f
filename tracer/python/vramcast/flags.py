"""The program's flags as keyword arguments: `--alloc-conf` is `alloc_conf`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

Size = int | str  # bytes, or a number with a unit
File = str | os.PathLike[str]

_SIZES = ("memory", "taken", "spill", "host_memory")


class CommonFlags(TypedDict, total=False):
    """Those that every call takes."""

    gpu: str
    bs: int
    memory: Size
    taken: Size
    catalogue: File
    checkpoint: File | Sequence[str]
    freeze: str | Sequence[str]
    world: int


class TraceFlags(CommonFlags, total=False):
    """Those of `trace run` that hold for a program of your own."""

    steps: int | Literal["all"]
    devices: int
    enforce: bool
    compute: bool
    host_memory: Size
    shareable: bool
    plan: File
    seed: int
    keep: File | Sequence[File]
    allow_uploads: bool


class QuestionFlags(CommonFlags, total=False):
    """The what-ifs."""

    alloc_conf: str
    amp: Literal["fp16", "bf16", "off"]
    optimizer: str
    accumulate: int
    cuda_graphs: Literal["whole", "split", "alternate", "off"] | bool
    parallel: Literal["ddp", "fsdp", "dp"]
    cuda: str
    module_loading: Literal["lazy", "eager"]
    display: bool
    spill: Size
    link: str
    verify: bool


class SimulateFlags(QuestionFlags, total=False):
    """Those of `simulate`."""

    max_batch: bool
    retrace: bool


class AdviseFlags(QuestionFlags, total=False):
    """Those of `advise`."""

    plan: File
    whole_modules: bool
    no_offload: bool
    same_results: bool
    time_limit: float


def as_words(flags: Mapping[str, object]) -> list[str]:
    """The program checks them, so that both refuse the same things in the same words."""
    words = []
    # A flag that needs a value, and was given True, must not take the next flag for it.
    for name, given in sorted(flags.items(), key=lambda one: one[1] is True):
        for value in given if isinstance(given, list | tuple) else [given]:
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
