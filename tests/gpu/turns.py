"""Programs start side by side, and take turns on the GPU."""

import fcntl
import os
import subprocess
import time


def used_on_device():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
    return int(subprocess.check_output(query)) << 20


def wait_for_the_gpu():
    """Holds it until this process ends. The virtual device needs no turn."""
    if os.environ.get("VRAMCAST_VIRTUAL") == "1" or "GPU_TURN" not in os.environ:
        return
    fcntl.flock(os.open(os.environ["GPU_TURN"], os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
    # The last program lets go of the lock before the driver has taken its memory back.
    deadline = time.monotonic() + 20
    while used_on_device() > int(os.environ["GPU_IDLE"]) + (16 << 20):
        if time.monotonic() > deadline:
            raise RuntimeError("another program is using the GPU")
        time.sleep(0.05)
