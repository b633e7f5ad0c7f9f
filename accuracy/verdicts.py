"""Judges default verdicts on the programs in corpus/, by `--enforce --steps all`.

    python accuracy/verdicts.py [design|held_out|NAME ...]

Each program is traced once, as its docstring says, and asked about three cards at three sizes: well
under its largest, near it, and well over. The truth is PyTorch's own allocator on the virtual
device, which is not hardware. Truths are kept in build/accuracy/truths until that is deleted.
"""

import concurrent.futures
import hashlib
import math
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from real_runs import BIN, ROOT, WORKERS, answer, shared_imports

CORPUS = ROOT / "accuracy/corpus"
TRUTHS = ROOT / "build/accuracy/truths"

# Of the largest size that is predicted to fit.
SHARES = {"t4": (0.75, 0.95, 1.3), "4090": (0.85, 1.05, 1.6), "h100": (0.5, 0.88, 1.15)}
FAR = 0.1  # from the limit, as a share of the card
LARGEST = 1 << 24  # that a size may be
GRID = 2 ** (1 / 16)  # sizes lie on it, so that truths outlast small changes to the prediction


class Job(NamedTuple):
    """A program on a card, with one of its sizes changed."""

    program: Path
    gpu: str
    name: str
    value: int

    def flags(self) -> list[str]:
        size = f"--bs {self.value}" if self.name == "bs" else f"--scale {self.name}={self.value}"
        return ["--gpu", self.gpu, *size.split()]


class Judged(NamedTuple):
    """`truth` is how the run ended."""

    job: Job
    verdict: str
    truth: str
    is_far: bool
    doubt: str

    @property
    def is_wrong(self) -> bool:
        runs = self.truth == "program-ended"
        return self.verdict == ("oom" if runs else "fits")


def stated(program: Path) -> tuple[list[str], list[str]]:
    """The flags and the command in its docstring."""
    line = re.findall(r"trace run (.*?)(?:\"\"\")?$", program.read_text(), re.MULTILINE)[0]
    flags, _, command = line.partition(" -- ")
    return flags.split(), shlex.split(command)


def trace(program: Path, output: Path, *flags: str) -> Any:
    """`flags` take the place of the docstring's of the same name."""
    own, command = stated(program)
    kept = [
        one
        for pair in zip(own[::2], own[1::2], strict=True)
        if pair[0] not in flags
        for one in pair
    ]
    words = [BIN / "trace", "run", "--json", "-o", output, *kept, *flags, "--", *command]
    return answer(program.parent, *words)


def truth(job: Job, capacity: int | None = None) -> str:
    """How the whole run ends on that card."""
    flags = [*job.flags(), *(["--memory", f"{capacity}B"] if capacity else [])]
    kept = TRUTHS / hashlib.sha256(job.program.read_bytes() + repr(flags).encode()).hexdigest()
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            run = trace(
                job.program, Path(folder) / "t.vtrace", "--enforce", "--steps", "all", *flags
            )
        TRUTHS.mkdir(parents=True, exist_ok=True)
        kept.write_text(run["ending"])
    return kept.read_text()


def _simulate(path: Path, *flags: str) -> Any:
    return answer(path.parent, BIN / "simulate", path, "--json", *flags)["results"][0]


def _jobs(program: Path, path: Path, cards: Sequence[str]) -> Iterator[Job]:
    own = stated(program)[0]
    names = [one.partition("=")[0] for one in own if "=" in one]
    for gpu in cards:
        name = names[0] if names and gpu != "4090" else "bs"
        found = _simulate(path, "--gpu", gpu, "--max", name)
        largest = found["max_batch"] if name == "bs" else found["max"]["largest"]
        unit = 1 if name == "bs" else 32
        values: list[int] = []
        for share in SHARES[gpu]:
            on_grid = GRID ** round(math.log(max(largest * share, 1), GRID))
            values.append(max(round(on_grid / unit) * unit, max(values, default=0) + unit))
        yield from (Job(program, gpu, name, min(value, LARGEST)) for value in values)


def _judged(job: Job, path: Path) -> Judged:
    result = _simulate(path, *job.flags())
    ending, capacity = truth(job), result["capacity_bytes"]
    is_far = abs(result["margin_bytes"]) > FAR * capacity
    if result["verdict"] == "close" and ending in ("program-ended", "out-of-memory"):
        factor = 1 - FAR if ending == "program-ended" else 1 + FAR
        is_far = truth(job, round(capacity * factor)) == ending
    widest = max(
        result["doubts"],
        key=lambda one: (
            math.inf if one["more_bytes"] is None else one["more_bytes"] + one["less_bytes"]
        ),
    )
    return Judged(job, result["verdict"], ending, is_far, widest["id"])


def judge(program: Path, cards: Sequence[str] = tuple(SHARES)) -> list[Judged]:
    """All the verdicts of one program."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "t.vtrace"
        if trace(program, path)["ending"] == "failed":
            trace(program, path, "--gpu", "h100")  # it needs a newer card than the default
        return [_judged(job, path) for job in _jobs(program, path, cards)]


def _report(name: str, judged: Sequence[Judged]) -> None:
    # A job that cannot run at all has no limit to be far from.
    far = [one for one in judged if one.is_far and one.truth != "failed"]
    close = sum(one.verdict == "close" for one in far)
    wrong = [one.verdict for one in judged if one.is_wrong]
    print(
        f"{name}: {len({one.job.program for one in judged})} programs, {len(judged)} verdicts; "
        f"wrong fits {wrong.count('fits')}, wrong oom {wrong.count('oom')}; "
        f"close {close} of the {len(far)} far from the limit ({close / max(len(far), 1):.1%})"
    )


def main() -> int:
    """Returns 1 if a verdict was wrong."""
    wanted = sys.argv[1:] or ["design", "held_out"]
    programs = [
        one
        for one in sorted(CORPUS.glob("*/*.py"))
        if one.parent.name in wanted or one.stem in wanted
    ]
    judged: list[Judged] = []
    with shared_imports(), concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
        for some in pool.map(judge, programs):
            judged += some
            for one in some:
                if one.is_wrong or (one.verdict == "close" and one.is_far):
                    flags = " ".join(one.job.flags())
                    print(
                        f"{one.job.program.stem} {flags}: {one.verdict} ({one.doubt}); {one.truth}",
                        flush=True,
                    )
    for part in sorted({one.job.program.parent.name for one in judged}):
        _report(part, [one for one in judged if one.job.program.parent.name == part])
    return int(any(one.is_wrong for one in judged))


if __name__ == "__main__":
    sys.exit(main())
