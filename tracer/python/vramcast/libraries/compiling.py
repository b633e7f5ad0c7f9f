"""Spares the virtual device the work of compiling that only a real one needs.

No kernel is ever run, so Triton need not make machine code, and every trial of a tuner takes the
same made-up time. What a trial allocates is real on a GPU, so each is still made, but only once.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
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
    """In place of a kernel's intermediate form. tracer/device/cubin.cpp reads its image."""

    def __init__(self, name: str, kinds: Iterable[str]) -> None:
        pointers = " ".join(str(place) for place, kind in enumerate(kinds) if kind.startswith("*"))
        self.name = name
        self.image = f"vramcast-kernel {name} {pointers}\0".encode()

    def __str__(self) -> str:
        return self.name


class _Stages:
    """Those of one kernel. Any but a plain one is compiled until its needs are known."""

    def __init__(self, stages: dict[str, Stage]) -> None:
        self._stages = dict(stages)
        self._skipped: tuple[str, ...] = ()
        self._image = b""

    def _read(self, module: Any, metadata: dict[str, Any]) -> None:
        if isinstance(module, _Outline):
            outline, self._skipped = module, tuple(self._stages)
            metadata.update(_NEEDS_NOTHING)
        elif "tensordesc" in str(module):
            return  # the launcher lays its parameters out otherwise
        else:
            name = module.get_entry_func_name()
            outline = _Outline(name, module.get_function_signature(module.get_function(name)))
            self._skipped = ("ptx", "cubin")
        self._image, metadata["name"] = outline.image, outline.name

    def stage(self, name: str) -> Stage:
        def run(module: Any, metadata: dict[str, Any]) -> Any:
            if name == "ttir":
                self._read(module, metadata)
            if name not in self._skipped:
                return self._stages[name](module, metadata)
            return self._image if name == "cubin" else ""

        return run


def outline_plain_kernels(compiler: Any) -> None:
    """Of Triton's front end. Inductor puts a kernel's pointers before its other parameters."""

    @around(getattr(compiler, "ASTSource", None), "make_ir")
    def _make(make: Any, source: Any, *rest: Any, **named: Any) -> Any:
        is_plain = _PLAIN.match(source.name) and "descriptor" not in source.fn.src
        if is_plain and launcher.outlines_kernels():
            return _Outline(source.name, map(str, source.signature.values()))
        return make(source, *rest, **named)


def outline_kernels(compiler: Any) -> None:
    """Of Triton's backend for NVIDIA's cards."""

    @around(compiler.CUDABackend, "add_stages")
    def _add(add: Any, backend: Any, stages: dict[str, Stage], *rest: Any, **named: Any) -> None:
        add(backend, stages, *rest, **named)
        if launcher.outlines_kernels():
            shorter = _Stages(stages)
            stages.update({name: shorter.stage(name) for name in stages})


def shorten_tritons_trials(testing: Any) -> None:
    """Its two durations come after the function."""

    @around(testing, "do_bench")
    def _try(
        bench: Any, fn: Any, warmup: int = 25, rep: int = 100, *rest: Any, **named: Any
    ) -> Any:
        return bench(
            fn, *((0, 0) if launcher.outlines_kernels() else (warmup, rep)), *rest, **named
        )


def shorten_inductors_trials(benchmarking: Any) -> None:
    """Its own timer counts in calls."""

    @around(getattr(benchmarking, "InductorBenchmarker", None), "benchmark_gpu")
    def _try(bench: Any, timer: Any, function: Any, *rest: Any, **named: Any) -> Any:
        if launcher.outlines_kernels() and not rest:
            named.update(estimation_iters=1, memory_warmup_iters=0, benchmark_iters=1)
        return bench(timer, function, *rest, **named)


def leave_graphs_unlabelled(annotations: Any) -> None:
    """PyTorch labels a graph's kernels for profilers through a CUDA runtime that is linked in
    statically, and does without where that cannot be had."""

    @around(annotations, "_probe_tools_id")
    def _ask(probe: Any) -> Any:
        return not launcher.is_virtual() and probe()
