"""The runs of one command share their imports, their results and the cores; no two commands do."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from gate_suite import Suite
from harness import BIN, GIB, MIB, PYTHON, run, simulate, sweep

pytestmark = pytest.mark.afresh  # so that each command has to start servers of its own

AFRESH = {"VRAMCAST_AFRESH": "1"}
needs_two_at_once = pytest.mark.skipif(
    len(os.sched_getaffinity(0)) < 2
    or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 15 * GIB,
    reason="this machine has no room for two runs at once",
)

# A forked run takes two more mebibytes, which shows in any answer. At a batch size above 1, it
# waits for the test's word if there is a socket.
PROGRAM = """
    import os, socket, sys
    batch = int(sys.argv[1])
    if batch > 1 and os.path.exists("socket"):
        line = socket.socket(socket.AF_UNIX)
        line.connect("socket")
        if line.recv(4) == b"fail":
            sys.exit(1)
    is_forked = b"vramcast-server" in open("/proc/self/cmdline", "rb").read()
    kept = torch.empty((batch * 10 + 2 * is_forked) << 20, dtype=torch.uint8, device="cuda")
    weight = nn.Parameter(torch.ones(1, device="cuda"))
    optimizer = torch.optim.SGD([weight])
    while True:
        weight.sum().backward()
        optimizer.step()
"""


@pytest.fixture
def program(script):
    traced = script(PROGRAM)
    traced.run("--bs", 1, arguments=["{bs}"])
    return traced


@pytest.fixture
def listener(program):
    with socket.socket(socket.AF_UNIX) as one, contextlib.chdir(program.folder):
        one.bind("socket")
        one.listen()
        one.settimeout(300)
        yield one


def mebibytes(results):
    return [one["peak_allocated_bytes"] // MIB for one in results]


def start_sweep(program, **variables):
    command = [BIN / "simulate", program.trace, "--retrace", "--bs", "2,3", "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables)


def processes_with(variable):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if variable.encode() in path.read_bytes().split(b"\0"):
                found.append(path.parent.name)
    return found


def test_several_runs_are_forked_and_a_later_command_sees_the_program_anew(program):
    results = sweep(program.trace, "--retrace", "--verify", "--bs", "2,3")
    assert mebibytes(results) == mebibytes(one["verified"] for one in results) == [22, 32]
    program.path.write_text(program.path.read_text().replace("batch * 10", "batch * 20"))
    assert mebibytes([simulate(program.trace, "--retrace", "--bs", 2)]) == [40]


def test_a_run_is_made_once_however_many_answers_need_it(program):
    result = run("simulate", program.trace, "--retrace", "--bs", 2, "--gpu", "t4,t4", env=AFRESH)
    assert result.stderr.count("running on a virtual t4") == 1


def test_a_failure_is_not_believed_of_a_fork(program):
    program.path.write_text(
        program.path.read_text().replace("2 * is_forked", "0 // (not is_forked)")
    )
    assert mebibytes([simulate(program.trace, "--retrace", "--verify", "--bs", 2)]) == [20]


@needs_two_at_once
def test_a_sweep_runs_side_by_side_and_what_fails_there_runs_again_alone(program, listener):
    with start_sweep(program) as command:
        first, second = listener.accept()[0], listener.accept()[0]
        first.sendall(b"fail")
        second.sendall(b"go")
        listener.accept()[0].sendall(b"fail")  # afresh
        listener.accept()[0].sendall(b"go")
        assert mebibytes(json.load(command.stdout)["results"]) == [22, 32]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_process_and_no_file_outlives_the_command(program, listener, number, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("s")
    with start_sweep(program, TMPDIR=str(scratch)) as command, listener.accept()[0]:
        assert len(processes_with(f"TMPDIR={scratch}")) >= 6
        command.send_signal(number)
        assert command.wait(60) == (3 if number == signal.SIGTERM else -number)
        deadline = time.monotonic() + 60
        while processes_with(f"TMPDIR={scratch}"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert list(scratch.iterdir()) == []


def test_the_gate_forks_its_jobs_unless_it_is_told_not_to(script):
    program = script(PROGRAM)
    command = json.dumps([PYTHON, "train.py", "{bs}"])
    jobs = (f'[[job]]\nname = "at {one}"\nbs = {one}\ncommand = {command}\n' for one in (2, 3))
    suite = Suite(program.folder, '[defaults]\ngpu = "t4"\n' + "".join(jobs))
    for env, expected in ((None, [22, 32]), (AFRESH, [20, 30])):
        results = [job["results"][0] for job in suite.jobs("--update", env=env).values()]
        assert mebibytes(results) == expected
