"""Runs clang-tidy on the units of the build that hold what has changed, or on all of them.

usage: tidy.py [REVISION | --all]

Without a revision, that is what is not committed, and what the last day's commits changed.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
DAY = 24 * 60 * 60
ALLOCATOR = ROOT / "tests/allocator/real_allocator.cpp"


@dataclass(frozen=True)
class Unit:
    """A file for clang-tidy."""

    path: Path
    flags_from: str | None = None  # the module that has them, if CMake does not

    def sources(self) -> set[Path]:
        """Those that it joins, or itself."""
        return {one for one in included_by(self.path) if one.suffix == ".cpp"} or {self.path}

    def check(self) -> bool:
        """Prints what is wrong."""
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(self.path)]
        if self.sources() != {self.path}:
            command.append("--checks=-bugprone-suspicious-include")
        if self.flags_from is None:
            command += ["-p", str(BUILD), "--extra-arg=-w"]
        else:
            command += [
                "--",
                "-std=c++20",
                "-DNDEBUG",
                "-w",
                f"-I{ROOT}",
                *flags_of(self.flags_from),
            ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0


def git(*arguments: str) -> list[str]:
    """The lines that it prints."""
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).splitlines()


def flags_of(module: str) -> list[str]:
    """In a process of its own, since it imports PyTorch."""
    asked = f"from {module} import compile_flags; print(*compile_flags(), sep='\\n')"
    env = {**os.environ, "PYTHONPATH": f"{ROOT}/tracer/python:{ROOT}/scripts"}
    return subprocess.check_output([sys.executable, "-c", asked], env=env, text=True).splitlines()


def included_by(path: Path) -> set[Path]:
    """The project's files that it includes itself."""
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    return {ROOT / name for name in names if (ROOT / name).is_file()}


def reached_from(path: Path) -> set[Path]:
    """All of the project's files that it takes in."""
    reached, waiting = set(), {path}
    while waiting:
        reached.add(one := waiting.pop())
        waiting |= included_by(one) - reached
    return reached


def all_units() -> list[Unit]:
    """The slowest first. The probe is not in the CMake build, and is one unit as when compiled."""
    probe = BUILD / "probe_unit.cpp"
    probe.write_text(
        "".join(f'#include "{one}"\n' for one in sorted(ROOT.glob("tracer/probe/*.cpp")))
    )
    built = {Path(one["file"]) for one in json.loads((BUILD / "compile_commands.json").read_text())}
    units = [Unit(one) for one in sorted(built) if one.suffix in (".cpp", ".cxx")]
    return [Unit(probe, "vramcast.probe_build"), Unit(ALLOCATOR, "real_allocator"), *units]


def changed_files(revision: str | None) -> set[Path] | None:
    """None if the history does not reach back so far."""
    if revision is None:
        day_before = int(git("log", "-1", "--format=%ct")[0]) - DAY
        revision = next(iter(git("rev-list", "-1", f"--before=@{day_before}", "HEAD")), None)
    if revision is None:
        return None
    names = git("diff", "--name-only", revision) + git("ls-files", "--others", "--exclude-standard")
    return None if ".clang-tidy" in names else {ROOT / name for name in names}


def units_for(changed: set[Path], units: list[Unit]) -> list[Unit]:
    """A header is checked in one unit that takes it in."""
    chosen = [unit for unit in units if unit.sources() & changed]
    unseen = changed.difference(*(reached_from(unit.path) for unit in chosen))
    for unit in reversed(units):
        if reached := reached_from(unit.path) & unseen:
            chosen.append(unit)
            unseen -= reached
    return chosen


def main() -> int:
    """Returns the exit code."""
    asked = sys.argv[1] if sys.argv[1:] else None
    changed = None if asked == "--all" else changed_files(asked)
    units = all_units() if changed is None else units_for(changed, all_units())
    with ThreadPoolExecutor(int(os.environ.get("JOBS", "2"))) as pool:
        passed = list(pool.map(Unit.check, units))
    print(f"clang-tidy: {sum(passed)} of {len(units)} units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
