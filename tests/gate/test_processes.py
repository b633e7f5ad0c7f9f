"""Jobs side by side: the budget, and those that crash, hang or are interrupted."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from gate_suite import Suite, reason_ids, trace_jobs
from harness import BIN, PYTHON

# What a job writes is held back, except in vramcast's cache.
TO_NOTES = 'cd "$VRAMCAST_CACHE/bytecode"'
HANGS = f"{TO_NOTES}; sleep 1000 & echo $! > sleeper; echo waiting; wait"


@pytest.fixture
def notes(tmp_path_factory, monkeypatch):
    """The folder that TO_NOTES leads to."""
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("VRAMCAST_CACHE", str(cache))
    return cache / "bytecode"


def command_job(name, command, more=""):
    return f'[[job]]\nname = "{name}"\ncommand = {json.dumps(command)}\n{more}\n'


def is_running(folder):
    status = Path("/proc", (folder / "sleeper").read_text().strip(), "status")
    return status.exists() and "zombie" not in status.read_text()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_job_that_goes_wrong_fails_alone(tmp_path, notes):
    hungry = [PYTHON, "-c", "import time; held = b'x' * (400 << 20); time.sleep(1000)"]
    suite = Suite(
        tmp_path,
        trace_jobs("first")
        + command_job("hangs", HANGS, "timeout = 2")
        + command_job("exits", "echo no such data set >&2; exit 7")
        + command_job("crashes", "kill -SEGV $$")
        + command_job("kills its worker", "kill -KILL $PPID")
        + command_job("hungry", hungry, 'host-memory = "200MiB"')
        + command_job("absent", ["no-such-program"])
        + command_job("idle", "cat")
        + '[[job]]\ntrace = "lost.vtrace"\n'
        + trace_jobs("cramped").partition('40gb"\n')[2]
        + 'host-memory = "1MiB"\n'
        + trace_jobs("last").partition('40gb"\n')[2],
    )
    jobs = suite.jobs("--processes", 3, expect=1)
    assert {name: reason_ids(job) for name, job in jobs.items()} == {
        "first": [],
        "hangs": ["timeout"],
        "exits": ["program-failed"],
        "crashes": ["program-failed"],
        "kills its worker": ["no-answer"],
        "hungry": ["host-memory"],
        "absent": ["no-answer"],
        "idle": ["no-answer"],
        "lost": ["no-answer"],
        "cramped": ["host-memory"],
        "last": [],
    }
    assert "exit code 7" in jobs["exits"]["reasons"][0]
    assert (jobs["exits"]["output"], jobs["hangs"]["output"]) == (["no such data set"], ["waiting"])
    assert not is_running(notes)


@pytest.mark.parametrize(
    ("flags", "most"),
    [("--processes 4 --host-memory 250MiB", 2), ("--processes 3 --host-memory 1GiB", 3)],
)
def test_as_many_run_at_once_as_there_is_room_for(tmp_path, notes, flags, most):
    # Each stays until enough have come, and a little longer, in which more would be seen.
    command = (
        f"{TO_NOTES}; echo + >> turns; "
        f"until [ $(grep -c + turns) -ge {most} ]; do sleep 0.05; done; "
        "sleep 0.3; echo - >> turns; false"
    )
    defaults = '[defaults]\ngpu = "t4"\nhost-memory = "100MiB"\ntimeout = 60\n'
    suite = Suite(tmp_path, defaults + "".join(command_job(name, command) for name in "abcd"))
    suite.run(*flags.split(), expect=1)
    turns = "".join((notes / "turns").read_text().split())
    assert max(turns[:i].count("+") - turns[:i].count("-") for i in range(len(turns))) == most


def test_the_order_in_which_jobs_end_does_not_show(tmp_path):
    slow = command_job("slow", "sleep 0.5; false")
    suite = Suite(tmp_path, trace_jobs("a").replace("[[job]]", slow + "[[job]]"))
    outputs = set()
    for count in (1, 2):
        flags = ("--junit", f"{count}.xml", "--markdown", f"{count}.md", "--processes", count)
        text = suite.run(*flags, expect=1).stdout
        outputs.add((text, *((tmp_path / f"{count}.{kind}").read_text() for kind in ("xml", "md"))))
    assert len(outputs) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_program_outlives_the_gate(tmp_path, notes, number):
    suite = Suite(tmp_path / "suite", command_job("hangs", HANGS, 'gpu = "t4"'))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [
        "env",
        f"TMPDIR={scratch}",
        BIN / "vramcast",
        "check",
        "--update",
        "--junit",
        "a.xml",
    ]
    gate = subprocess.Popen(command, cwd=suite.folder)
    sleeper = notes / "sleeper"
    wait_until(lambda: sleeper.exists() and sleeper.read_text())
    gate.send_signal(number)
    assert gate.wait(60) == -number
    wait_until(lambda: not is_running(notes))
    assert not suite.baseline.exists()
    if number == signal.SIGTERM:
        assert list(scratch.iterdir()) == []
        assert {one.name for one in suite.folder.iterdir()} == {"vramcast.toml"}
