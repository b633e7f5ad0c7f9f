"""Starts the recording when the program first uses CUDA, and ends it."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable
from typing import NoReturn

import torch

from vramcast import hollow, launcher, model_changes, planned_calls, probe_build
from vramcast.allocator_settings import AllocatorSettings
from vramcast.coverage import Coverage
from vramcast.forking.listening import listeners
from vramcast.keepers.looks import Looks
from vramcast.libraries import (
    compiler_switches,
    flash_attention,
    loop_switches,
    notes,
    offers,
    plain_loops,
)
from vramcast.libraries.wrapping import around
from vramcast.loop_changes import LoopChanges
from vramcast.module_scopes import ModuleScopes
from vramcast.optimizer_scopes import OptimizerScopes
from vramcast.optimizer_use import OptimizerUse
from vramcast.progress import Progress
from vramcast.source_files import calling_line, checksums, describe_file
from vramcast.whole_run import loaders
from vramcast.whole_run.tour import Tour

# With the allocator's settings, the only part of the environment that a trace holds.
RECORDED_VARIABLES = (
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLASLT_WORKSPACE_SIZE",
    "TORCH_CUBLAS_WORKSPACE_CACHE",
    "CUDA_MODULE_LOADING",
)
_NCCL_RAN_OUT = "Cuda failure 2 'out of memory'"
# Some of PyTorch's messages leave that out. NCCL's stand-in has no other cause for this one.
_NCCL_WAS_REFUSED = "unhandled cuda error"


def _multiplies_in_tf32() -> bool:
    # From 2.9 on, the older flag raises once the newer has been set.
    matmul = torch.backends.cuda.matmul
    precision = getattr(matmul, "fp32_precision", "none")
    return bool(matmul.allow_tf32 if precision == "none" else precision == "tf32")


class Recording:
    """This process's trace. Each process that uses CUDA writes its own; the launcher picks one."""

    def __init__(self) -> None:
        self._probe, self._recorder = probe_build.load()
        self._owner: int | None = None
        self._settings = AllocatorSettings(self._recorder)
        self._looks = Looks(self._probe)
        self._modules = ModuleScopes(self._probe, self._looks)
        self._optimizer_use = OptimizerUse()
        self._optimizers = OptimizerScopes(self._probe, self._optimizer_use, self._on_step)
        self._loop_changes = LoopChanges(self._probe)
        self._coverage = Coverage(self._probe, self._recorder)
        self._tour: Tour | None = None
        self._progress: Progress | None = None
        self._steps = 0
        loaders.install()
        if launcher.is_virtual():
            hollow.install(self._probe)
            flash_attention.serve_imports()
        # Registered this early, it runs after the exit handlers of the program.
        atexit.register(self._on_exit)

    def start(self) -> None:
        """Called by PyTorch when it has initialized CUDA."""
        for listener in listeners:
            listener.on_cuda()
        if torch.cuda.get_allocator_backend() != "native":
            launcher.refuse(
                "only PyTorch's own caching allocator can be traced; "
                "remove `backend:cudaMallocAsync` from PYTORCH_ALLOC_CONF"
            )
        beginning = os.readlink(launcher.run_folder() / "trace")
        path = shutil.copyfile(beginning, f"{beginning}.{os.getpid()}")
        self._recorder.vramcast_open.restype = ctypes.c_char_p
        major, minor, patch = torch._C._cudnn.getRuntimeVersion()
        failure = self._recorder.vramcast_open(
            os.fsencode(path),
            str(torch.__version__).encode(),
            str(torch.version.cuda).encode(),
            ctypes.c_int64(major * 10000 + minor * 100 + patch),
            platform.python_version().encode(),
        )
        if failure:
            launcher.refuse(os.fsdecode(failure))
        for name in RECORDED_VARIABLES:
            if name in os.environ:
                self._recorder.vramcast_set_setting(name.encode(), os.fsencode(os.environ[name]))
        self._settings.start()
        if launcher.computes_everything():
            from vramcast.cpu_substitutes import substitute

            self._probe.compute_everything(substitute)
        self._probe.lean_guesses(launcher.leaning())
        self._probe.load_experts(float(launcher.option("expert-load") or 1))
        self._probe.on_endless_guessing(self._on_endless_guessing)
        self._probe.start_recording(launcher.stated_batch(), describe_file, launcher.is_virtual())
        self._owner = os.getpid()
        self._modules.active = self._optimizers.active = True
        planned_calls.listener = self._recorder.vramcast_planned_call
        self._optimizer_use.report_to(self._note_optimizer)
        self._modules.on_call = self._loop_changes.start()
        self._optimizer_use.passes.on_begin = self._looks.before_backward
        plain_loops.watch_optimizers()
        compiler_switches.make()
        self._coverage.start()
        if launcher.time_limit():
            self._tour = Tour(self._probe, self._coverage, self._stop, self._optimizers.has_any)
        budget = self._tour and self._tour.budget
        self._progress = Progress((lambda: budget.limit - budget.spent()) if budget else None)
        self._modules.on_pass = self._on_pass
        self._close_before_hard_exit()
        self._note_world_before_its_end()

    def _note_world_before_its_end(self) -> None:
        if not torch.distributed.is_available():
            return

        # Not destroy_process_group() itself, which a program may have imported by name.
        @around(torch.distributed.distributed_c10d, "_update_default_pg")
        def update(call: Callable[..., None], group: object) -> None:
            self._note_world()
            call(group)

    def _stop(self) -> NoReturn:
        self._close("STEP_LIMIT")
        launcher.end_run()

    def _close_before_hard_exit(self) -> None:
        hard_exit = os._exit

        def close_then_exit(status: int) -> NoReturn:
            self._close("PROGRAM_ENDED" if status == 0 else "FAILED")
            hard_exit(status)

        os._exit = close_then_exit

    def _show(self, phase: str) -> None:
        if self._progress is not None:
            self._progress.enter(phase, self._steps)

    def _on_pass(self) -> None:
        self._show("validating" if self._probe.is_validating() else "training")
        if self._tour is not None:
            self._tour.on_pass()

    def _on_step(self, step: int) -> None:
        if not self._steps:
            launcher.note("training")
            loop_switches.require_made()
            offers.survey(self._optimizers.all())
        self._steps = step
        self._modules.has_stepped = self._coverage.has_stepped = True
        model_changes.require_plan_applied()
        self._note_world()
        limit = launcher.step_limit()
        self._show("training")
        if limit and step >= limit:
            self._stop()
        if self._tour is not None:
            self._tour.on_step(step)

    def _note_optimizer(self, name: str, is_used: bool) -> None:
        self._recorder.vramcast_optimizer(name.encode(errors="backslashreplace"), is_used)

    def _note_world(self) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            neighbours = os.environ.get("LOCAL_WORLD_SIZE", "")
            self._recorder.vramcast_set_world(
                torch.distributed.get_world_size(),
                int(neighbours) if neighbours.isdigit() else 0,
                launcher.rank() if launcher.world() else torch.distributed.get_rank(),
            )

    def _on_endless_guessing(self, guesses: int) -> None:
        if self._tour is not None and self._steps > 1:
            line = os.path.basename(calling_line())
            self._tour.stop(f"all that follows the loop on a guessed value at {line}")
        self._close("STUCK", f"read {guesses} times at {calling_line()}")
        launcher.end_run()

    def _on_exit(self) -> None:
        # Autograd's thread may still want the GIL to tidy up after a last backward(), and aborts
        # the process if Python is shutting down by then (pytorch/pytorch#38230).
        time.sleep(0.02)
        error = getattr(sys, "last_value", None)  # set for an uncaught exception
        if error is None:
            self._close("PROGRAM_ENDED")
        elif isinstance(error, KeyboardInterrupt):
            self._close("INTERRUPTED")
        else:
            ran_out = _NCCL_WAS_REFUSED if launcher.is_virtual() else _NCCL_RAN_OUT
            is_oom = isinstance(error, torch.OutOfMemoryError) or ran_out in str(error)
            ending = "OUT_OF_MEMORY" if is_oom else "FAILED"
            first_line = str(error).partition("\n")[0]
            self._close(ending, f"{type(error).__name__}: {first_line}")

    def _close(self, ending: str, error: str = "") -> None:
        if self._owner != os.getpid():
            return
        for listener in listeners:
            listener.on_close()
        if ending in ("PROGRAM_ENDED", "OUT_OF_MEMORY"):
            model_changes.require_plan_applied()
        if ending in ("PROGRAM_ENDED", "STEP_LIMIT"):
            model_changes.require_patterns_matched()
            loop_switches.require_made()
        self._loop_changes.conclude(ending)
        self._optimizer_use.passes.on_begin = None
        if not torch._C._dynamo.eval_frame.get_eval_frame_callback():
            self._looks.conclude()
        for name, checksum in checksums():
            self._recorder.vramcast_source_file(name, ctypes.c_uint32(checksum))
        self._owner = None
        self._modules.active = self._optimizers.active = False
        self._optimizer_use.conclude()
        if self._tour is not None:
            self._tour.conclude()
        self._note_world()
        if not self._steps:
            offers.survey(self._optimizers.all())
        notes.write(self._recorder, shards_in_fp32=offers.shards_in_fp32())
        if _multiplies_in_tf32():
            self._recorder.vramcast_set_setting(b"torch.backends.cuda.matmul", b"tf32")
        reserved = self._probe.stop_recording()
        if reserved and not launcher.is_virtual():
            self._describe_real_device(max(reserved, key=reserved.__getitem__))
        self._recorder.vramcast_close(ending.encode(), error.encode(errors="backslashreplace"))

    def _describe_real_device(self, device: int) -> None:
        # After a fault on the GPU, every call to it fails.
        with contextlib.suppress(RuntimeError):
            torch.cuda.synchronize(device)  # so that the last kernels have their times
            free, total = torch.cuda.mem_get_info(device)
            outside = ctypes.c_int64(total - free - torch.cuda.memory_reserved(device))
            name = torch.cuda.get_device_name(device).encode()
            self._recorder.vramcast_set_real_device(device, name, outside)


def prepare() -> None:
    """Called once PyTorch is imported, before the program can build on it."""
    torch.cuda._lazy_call(Recording().start)  # type: ignore[no-untyped-call]
