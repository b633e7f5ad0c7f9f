"""What the traced process is told by `trace run`, and how it answers.

tracer/launcher/environment.cpp is the other end.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

_exit = os._exit  # before the recording wraps it


def run_folder() -> Path:
    """A private folder that lasts as long as the run."""
    return Path(os.environ["VRAMCAST_RUN"])


def stated_batch() -> int:
    """The value of --bs, or 0."""
    return int(os.environ.get("VRAMCAST_BATCH", "0"))


def step_limit() -> int:
    """The value of --steps, or 0 for all."""
    return int(os.environ.get("VRAMCAST_STEPS", "0"))


def time_limit() -> int:
    """In seconds, under --steps auto; otherwise 0."""
    return int(os.environ.get("VRAMCAST_TIME_LIMIT", "0"))


def tour_style() -> list[str]:
    """How --steps auto is to go about it: any of "brief", "counts-work" and "every-turn"."""
    return os.environ.get("VRAMCAST_TOUR", "").split()


def leaning() -> int:
    """Whether values are to be guessed high (1), low (-1) or as usual."""
    return int(os.environ.get("VRAMCAST_LEANING", "0"))


def note(fact: str) -> None:
    """Tells the launcher something that it needs to know even if this process dies."""
    (run_folder() / fact).touch()


def is_virtual() -> bool:
    """Whether the device is the virtual one."""
    return os.environ.get("VRAMCAST_VIRTUAL") == "1"


def computes_everything() -> bool:
    """Whether --compute was given."""
    return os.environ.get("VRAMCAST_COMPUTE") == "1"


def makes_up_values() -> bool:
    """Whether the run is on the virtual device, without --compute."""
    return is_virtual() and not computes_everything()


def kept_paths() -> list[Path]:
    """Those of --keep, with their links resolved."""
    return [Path(line) for line in os.environ.get("VRAMCAST_KEPT", "").split("\n") if line]


def world() -> int:
    """The number of ranks that this process is one of, with stand-ins for the rest; or 0."""
    return int(os.environ.get("VRAMCAST_WORLD", "0"))


def rank() -> int:
    """Which of them it is."""
    return int(os.environ.get("VRAMCAST_RANK", "0"))


def nodes() -> int:
    """The value of --nodes, or 0."""
    return int(os.environ.get("VRAMCAST_LINKS", "0 0").split()[1])


def outlines_kernels() -> bool:
    """Whether nothing that is compiled can leave the run, so that it needs no machine code."""
    return os.environ.get("VRAMCAST_OUTLINES") == "1"


def option_file(name: str) -> Path | None:
    """Holds the value of an option that job/options.cpp leaves to the tracer, if it was given."""
    path = run_folder() / f"option-{name}" if "VRAMCAST_RUN" in os.environ else None
    return path if path is not None and path.exists() else None


@functools.cache
def _option_in_run(_run: str | None, name: str) -> str | None:
    path = option_file(name)
    return None if path is None else os.fsdecode(path.read_bytes())


def option(name: str) -> str | None:
    """That value. A process that was forked for a run does not inherit the answer."""
    return _option_in_run(os.environ.get("VRAMCAST_RUN"), name)


def patterns(name: str) -> list[str]:
    """Those of --freeze or --checkpoint."""
    return [one for one in (option(name) or "").split(",") if one]


def say(message: str) -> None:
    """Tells the user something that they need to know."""
    print(f"vramcast: {message}", file=sys.stderr, flush=True)


def end_run() -> NoReturn:
    """Ends the whole command at once.

    An exception could be caught, and frameworks answer one by saving a checkpoint. A plain exit
    would let a shell script go on to its next line. So the launcher is asked to kill us all.
    """
    with contextlib.suppress(KeyError, AttributeError, OSError, ValueError):
        if sys.modules["tqdm"].tqdm._instances:  # whose bar has not ended its line
            sys.stderr.write("\n")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    with contextlib.suppress(OSError):
        os.kill(int(os.environ["VRAMCAST_LAUNCHER"]), signal.SIGUSR1)
        time.sleep(10)
    _exit(0)


class Refusal(SystemExit):
    """What refuse() raises where there is no run to end."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"vramcast: {reason}")
        self.reason = reason


def refuse(reason: str) -> NoReturn:
    """Ends the run as bad input: the launcher prints the reason and exits with code 2."""
    if "VRAMCAST_RUN" not in os.environ:
        raise Refusal(reason)
    (run_folder() / "refusal").write_bytes(os.fsencode(reason))
    end_run()


def call_for_stages(ranks: list[int]) -> NoReturn:
    """Ends the run, so that it is made again with those ranks running beside it."""
    (run_folder() / "stages").write_text(" ".join(map(str, ranks)))
    end_run()


def require_package(package: str, flag: str) -> None:
    """Refuses the run if it is not installed."""
    if importlib.util.find_spec(package) is None:
        refuse(f"{flag} needs the package {package}, which {sys.executable} lacks")
