"""Runs of a job on a virtual card that can run out, which searches are judged by.

They are kept in build/accuracy/runs until that is deleted.
"""

import contextlib
import hashlib
import json
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / ".venv/bin"
KEPT = ROOT / "build/accuracy/runs"
WORKERS = int(os.environ.get("JOBS", "2"))


class Ran(NamedTuple):
    """`rate` is in tokens or else samples a second, by the time model on that run's own trace."""

    fits: bool
    rate: float


def environment(**settings: str) -> dict[str, str]:
    """As in a shell that has .venv activated."""
    variables = {name: one for name, one in os.environ.items() if not name.startswith("PYTEST_")}
    own = {"PATH": f"{BIN}:{os.environ['PATH']}", "VRAMCAST_GPU": "a100-40gb"}
    return variables | own | {"USE_HUB_KERNELS": "0"} | settings


def answer(folder: Path, *words: object, **settings: str) -> Any:
    """The JSON that one of vramcast's commands prints."""
    command = [str(one) for one in words]
    result = subprocess.run(
        command,
        cwd=folder,
        env=environment(**settings),
        capture_output=True,
        text=True,
        check=False,
    )
    if not result.stdout:
        raise RuntimeError(f"{words}: {result.stderr[-2000:]}")
    return json.loads(result.stdout)


def kept(key: object, make: Callable[[], Any]) -> Any:
    """What `make` gave for that key, as JSON."""
    path = KEPT / hashlib.sha256(repr(key).encode()).hexdigest()
    if not path.exists():
        made = json.dumps(make())
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(made)
    return json.loads(path.read_text())


def enforced(folder: Path, words: Sequence[str], **settings: str) -> Ran:
    """`words` are those of `trace run`. Raises RuntimeError if the program fails otherwise."""

    def make() -> Ran:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "t.vtrace")
            start = [BIN / "trace", "run", "--json", "--enforce", "--once", "-o", path]
            run = answer(folder, *start, *words, **settings)
            if run["ending"] == "out-of-memory":
                return Ran(fits=False, rate=0)
            if run["ending"] not in ("program-ended", "step-limit"):
                raise RuntimeError(f"{words}: {run['ending']}: {run['error']}")
            (result,) = answer(folder, BIN / "simulate", path, "--json")["results"]
            rate = result["tokens_per_second"] or result["samples_per_second"] or 0
            return Ran(fits=True, rate=rate)

    return Ran(*kept((list(words), settings), make))


def true_limit(runs: Callable[[int], bool], known: int, unit: int = 1) -> int:
    """The largest multiple of `unit` that runs, to a percent, by bisection from near `known`."""
    low, high, growth = known // unit, None, 1.06
    while low and not runs(low * unit):
        low, high = low * 3 // 4, low
    while high is None:
        further = max(round(low * growth), low + 1)
        low, high = (further, None) if runs(further * unit) else (low, further)
        growth *= growth
    while high - low > max(low // 100, 1):
        middle = (low + high) // 2
        low, high = (middle, high) if runs(middle * unit) else (low, middle)
    return low * unit


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """With the CPU time of the commands that it waited for. No others may end meanwhile."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return result, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@contextlib.contextmanager
def shared_imports() -> Iterator[None]:
    """All runs that are made meanwhile are forked from the same servers."""
    keeper = [ROOT / ".venv/lib/vramcast/vramcast-servers"]
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as one:
        assert one.stdout is not None
        os.environ["VRAMCAST_SERVERS"] = one.stdout.readline().strip()
        yield
        del os.environ["VRAMCAST_SERVERS"]
