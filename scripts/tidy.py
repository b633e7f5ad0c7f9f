"""Runs clang-tidy on the units of the build that hold what has changed, or on all of them.

usage: tidy.py [REVISION | --all]

Without a revision, it takes what is not committed and then the last day's commits, the newest
first, up to as many units as CI has time for.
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
MOST_RECENT_UNITS = 12  # most take about ten seconds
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


def changed_since(revision: str) -> list[Path]:
    """Whether they are committed or not."""
    names = git("diff", "--name-only", revision) + git("ls-files", "--others", "--exclude-standard")
    return [ROOT / name for name in names]


def changed_lately() -> list[Path]:
    """The latest first."""
    day_before = int(git("log", "-1", "--format=%ct")[0]) - DAY
    names = git("log", "--name-only", "--format=", f"--since=@{day_before}")
    return changed_since("HEAD") + [ROOT / name for name in names if name]


def units_for(changed: set[Path], units: list[Unit]) -> list[Unit]:
    """A header is checked in one unit that takes it in."""
    if ROOT / ".clang-tidy" in changed:
        return units
    chosen = [unit for unit in units if unit.sources() & changed]
    unseen = changed.difference(*(reached_from(unit.path) for unit in chosen))
    for unit in reversed(units):
        if reached := reached_from(unit.path) & unseen:
            chosen.append(unit)
            unseen -= reached
    return chosen


def latest_units(units: list[Unit]) -> list[Unit]:
    """Says how many more have changed."""
    changed = changed_lately()
    age = {path: index for index, path in reversed(list(enumerate(changed)))}
    chosen = units_for(set(changed), units)
    chosen.sort(key=lambda unit: min(age.get(one, len(changed)) for one in unit.sources()))
    if left := chosen[MOST_RECENT_UNITS:]:
        print(f"clang-tidy: {len(left)} units with earlier changes are left to `make test-all`")
    return chosen[:MOST_RECENT_UNITS]


def main() -> int:
    """Returns the exit code."""
    units = all_units()
    if not sys.argv[1:]:
        units = latest_units(units)
    elif sys.argv[1] != "--all":
        units = units_for(set(changed_since(sys.argv[1])), units)
    with ThreadPoolExecutor(int(os.environ.get("JOBS", "2"))) as pool:
        passed = list(pool.map(Unit.check, units))
    print(f"clang-tidy: {sum(passed)} of {len(units)} units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
