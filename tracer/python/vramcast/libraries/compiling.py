"""Spares the virtual device the work of compiling that only a real one needs.

No kernel is ever run, so Triton need not make machine code, and every trial of a tuner takes the
same made-up time. What a trial allocates is real on a GPU, so each is still made, but only once.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from vramcast import launcher
from vramcast.libraries.wrapping import around

# Inductor's kernels that are not templates. They take no scratch memory, and never too much shared.
_PLAIN = re.compile(r"triton_(poi|red|per|for)_")
_NEEDS_NOTHING = {
    "shared": 0,
    "tmem_size": 0,
    "global_scratch_size": 0,
    "global_scratch_align": 1,
    "profile_scratch_size": 0,
    "profile_scratch_align": 1,
    "tensordesc_meta": [],
}

Stage = Callable[[Any, dict[str, Any]], Any]


class _Outline:
    """Takes the place of the stages of one kernel, from the first that it can do without."""

    def __init__(self, stages: dict[str, Stage]) -> None:
        self._stages = dict(stages)
        self._skipped: tuple[str, ...] = ()
        self._image = b""

    def _read(self, module: Any, metadata: dict[str, Any]) -> None:
        name = module.get_entry_func_name()
        kinds = module.get_function_signature(module.get_function(name))
        if "tensordesc" in str(module):
            return  # the launcher lays its parameters out otherwise
        # tracer/device/cubin.cpp reads this.
        pointers = " ".join(str(place) for place, kind in enumerate(kinds) if kind.startswith("*"))
        self._image = f"vramcast-kernel {name} {pointers}\0".encode()
        metadata["name"] = name
        self._skipped = ("ptx", "cubin")
        if _PLAIN.match(name):
            self._skipped = tuple(self._stages)
            metadata.update(_NEEDS_NOTHING)

    def stage(self, name: str) -> Stage:
        def run(module: Any, metadata: dict[str, Any]) -> Any:
            if name == "ttir":
                self._read(module, metadata)
            if name not in self._skipped:
                return self._stages[name](module, metadata)
            return self._image if name == "cubin" else ""

        return run


def outline_kernels(compiler: Any) -> None:
    """Of Triton's backend for NVIDIA's cards."""

    @around(compiler.CUDABackend, "add_stages")
    def _add(add: Any, backend: Any, stages: dict[str, Stage], *rest: Any, **named: Any) -> None:
        add(backend, stages, *rest, **named)
        if launcher.outlines_kernels():
            outline = _Outline(stages)
            stages.update({name: outline.stage(name) for name in stages})


def shorten_tritons_trials(testing: Any) -> None:
    """Its two durations come after the function."""

    @around(testing, "do_bench")
    def _try(bench: Any, fn: Any, warmup: int = 25, rep: int = 100, *rest: Any, **named: Any) -> Any:
        return bench(fn, *((0, 0) if launcher.is_virtual() else (warmup, rep)), *rest, **named)


def shorten_inductors_trials(benchmarking: Any) -> None:
    """Its own timer counts in calls."""

    @around(getattr(benchmarking, "InductorBenchmarker", None), "benchmark_gpu")
    def _try(bench: Any, timer: Any, function: Any, *rest: Any, **named: Any) -> Any:
        if launcher.is_virtual() and not rest:
            named.update(estimation_iters=1, memory_warmup_iters=0, benchmark_iters=1)
        return bench(timer, function, *rest, **named)
