"""Programs start side by side, and take turns on the GPU."""

import fcntl
import os


def wait_for_the_gpu():
    """Holds it until this process ends. The virtual device needs no turn."""
    if os.environ.get("VRAMCAST_VIRTUAL") != "1" and "GPU_TURN" in os.environ:
        fcntl.flock(os.open(os.environ["GPU_TURN"], os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
