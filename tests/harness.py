"""Runs the installed commands as a user would."""

import contextlib
import csv
import fcntl
import hashlib
import json
import os
import subprocess
import sys
import textwrap
import typing
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / ".venv/bin"
ACTIVATED = {"PATH": f"{BIN}:{os.environ['PATH']}"}  # as the README leaves a shell
PROGRAMS = ROOT / "tests/programs"
SAMPLE = ROOT / "traces/yolov3-bs16.vtrace"
# The interpreter that is traced; scripts/test-with-pytorch names another.
PYTHON = os.environ.get("VRAMCAST_PYTHON", sys.executable)
FRAMEWORKS = ROOT / "tests/frameworks/programs"
SESSION_SERVERS = "PYTEST_FORK_SERVERS"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent")


def recordings(folder):
    """The rows of recordings.tsv for one kind of file, as a test's parameters."""
    if not DATA.is_dir():
        return [pytest.param(None, marks=needs_data)]
    with (DATA / "recordings.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    return [pytest.param(row, id=row["file"]) for row in rows if row["file"].startswith(folder)]


@contextlib.contextmanager
def fork_servers():
    """The folder of servers such as one command has, for VRAMCAST_SERVERS."""
    keeper = [ROOT / ".venv/lib/vramcast/vramcast-servers"]
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as one:
        yield one.stdout.readline().strip()


def environment(changes=None):
    """Programs are forked from the servers of the whole session, unless they are given variables.

    Those would need a server of their own, as would pytest's, which name the test.
    """
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    if SESSION_SERVERS in os.environ and changes in (None, {}, ACTIVATED):
        own["VRAMCAST_SERVERS"] = os.environ[SESSION_SERVERS]
    return own | (changes or {})


def briefly(arguments):
    """Most tests are about three steps of one run, whatever the program does after that."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    steps = [] if "--steps" in own else ["--steps", 3]
    return ["run", *steps, *([] if "--once" in own else ["--once"]), *arguments[1:]]


def run(command, *arguments, expect=0, env=None, cwd=None, whole=False):
    """`expect` is an exit code, or a tuple of them. With `whole`, `trace run` has its defaults."""
    if command == "trace" and arguments[:1] == ("run",) and not whole:
        arguments = briefly(arguments)
    result = subprocess.run(
        [BIN / command, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment(env),
        cwd=cwd,
        timeout=900,
    )
    expected = expect if isinstance(expect, tuple) else (expect,)
    assert result.returncode in expected, f"{result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def refusal(command, *arguments, **options):
    """The one message of a command that rejects its input."""
    result = run(command, *arguments, expect=2, **options)
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def sweep(*arguments, **options):
    whole = json.loads(run("simulate", *arguments, "--json", expect=(0, 1), **options).stdout)
    assert whole["schema"] == 1
    return whole["results"]


def simulate(*arguments, **options):
    (result,) = sweep(*arguments, **options)
    return result


def info(trace):
    return json.loads(run("trace", "info", trace, "--json").stdout)


def peaks(result):
    return result["peak_allocated_bytes"], result["peak_reserved_bytes"]


def assumption_names(result):
    return {text.partition(":")[0] for text in result["assumptions"]}


def printed(result):
    """What a traced program printed last, as JSON."""
    return json.loads(result.stdout.splitlines()[-1])


class Script:
    """A program in a folder of its own, and its trace."""

    def __init__(self, folder, source):
        self.folder = folder
        self.path = folder / "train.py"
        self.trace = folder / "out.vtrace"
        self.path.write_text("import json, torch\nfrom torch import nn\n" + textwrap.dedent(source))

    def run(self, *flags, arguments=(), **options):
        command = ["--", PYTHON, self.path, *arguments]
        return run("trace", "run", "-o", self.trace, *flags, *command, cwd=self.folder, **options)

    def line_of(self, marker):
        lines = self.path.read_text().splitlines()
        (number,) = (i for i, line in enumerate(lines, 1) if marker in line)
        return f"{self.path}:{number}"


class Traced(typing.NamedTuple):
    result: subprocess.CompletedProcess
    trace: Path


def trace_command(folder, flags, *command, **options):
    """A word that names a program in FRAMEWORKS stands for its path."""
    words = [FRAMEWORKS / one if (FRAMEWORKS / str(one)).is_file() else one for one in command]
    trace = folder / "out.vtrace"
    result = run("trace", "run", "-o", trace, *flags.split(), "--", *words, cwd=folder, **options)
    return Traced(result, trace)


def files_in(folder):
    """All but traces, with their contents and times."""
    paths = (one for one in folder.rglob("*") if one.is_file() and ".vtrace" not in one.name)
    return {
        one.relative_to(folder).as_posix(): (one.read_bytes(), one.stat().st_mtime) for one in paths
    }


def run_untraced(folder, program, *arguments):
    """On the virtual device, with no probe unless the program loads it. Returns what it printed."""
    # Python's shutdown races with autograd's thread, and can abort (pytorch/pytorch#38230).
    then_exit = (
        "import os, runpy, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(sys.argv[0]); "
        "runpy.run_path(sys.argv[0], run_name='__main__'); sys.stdout.flush(); os._exit(0)"
    )
    command = ["env", "-u", "VRAMCAST_RUN", PYTHON, "-c", then_exit, program, *arguments]
    # The launcher's complaint that nothing was recorded is the proof that nothing was.
    result = run("trace", "run", "--", *command, expect=2, cwd=folder)
    assert "nothing to trace" in result.stderr, result.stderr
    return printed(result)


class TraceStore:
    """Traces of built-in workloads, each made once however many workers ask."""

    def __init__(self, folder):
        self._folder = folder

    def __call__(self, workload, batch, *flags, expect=0):
        arguments = [*workload.split(), "--bs", batch, *flags]
        path = self._folder / (hashlib.sha256(repr(arguments).encode()).hexdigest() + ".vtrace")
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                run("trace", "run", "-o", path, *arguments, expect=expect)
        return path


def answer(command, *arguments, expect=0, **options):
    """Of one of vramcast's commands, as JSON."""
    result = run("vramcast", command, *arguments, "--json", expect=expect, **options)
    return json.loads(result.stdout)


def marked_line(path, comment):
    """The line of a program that ends in that comment."""
    lines = path.read_text().splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return f"{path}:{number}"
