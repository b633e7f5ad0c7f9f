"""Programs start side by side, and take turns on the GPU. What they use is asked of NVML."""

import ctypes
import fcntl
import functools
import os
import time

IS_VIRTUAL = os.environ.get("VRAMCAST_VIRTUAL") == "1"


@functools.cache
def _first_gpu():
    nvml, gpu = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    assert nvml.nvmlInit_v2() == 0
    assert nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu)) == 0
    return nvml, gpu


def used_on_device():
    """By all processes, as nvidia-smi shows it."""
    nvml, gpu = _first_gpu()
    memory = (ctypes.c_uint64 * 5)(40 | 2 << 24)  # nvmlMemory_v2_t, which begins with its version
    assert nvml.nvmlDeviceGetMemoryInfo_v2(gpu, memory) == 0
    return memory[4]


def used_by_this_process():
    """None in a container whose process ids the driver does not know."""
    nvml, gpu = _first_gpu()
    count, processes = ctypes.c_uint(64), (ctypes.c_uint64 * 3 * 64)()
    nvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu, ctypes.byref(count), processes)
    own = (one[1] for one in processes[: count.value] if one[0] & 0xFFFFFFFF == os.getpid())
    return next(own, None)


def used_since_idle():
    return used_on_device() - int(os.environ["GPU_IDLE"])


def wait_until_used_is(most):
    """A process ends before the driver has taken its memory back."""
    deadline = time.monotonic() + 20
    while used_since_idle() > most + (16 << 20):
        if time.monotonic() > deadline:
            raise RuntimeError("another program is using the GPU")
        time.sleep(0.02)


def _take_turn(kind):
    """Holds it until this process ends. The virtual device needs none."""
    if IS_VIRTUAL or "GPU_TURN" not in os.environ:
        return False
    fcntl.flock(os.open(os.environ["GPU_TURN"], os.O_RDONLY), kind)
    if kind == fcntl.LOCK_EX:
        os.sched_setaffinity(0, map(int, os.environ["GPU_QUIET_CORES"].split()))
    return True


def keep_others_from_timing():
    _take_turn(fcntl.LOCK_EX)


def wait_for_the_gpu(alone=True):
    if _take_turn(fcntl.LOCK_EX if alone else fcntl.LOCK_SH) and alone:
        wait_until_used_is(0)
