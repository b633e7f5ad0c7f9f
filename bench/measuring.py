"""Runs a command for its time and memory, and reports a figure against its target."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / ".venv/bin"
AFRESH = {"VRAMCAST_AFRESH": "1"}  # no run is forked


class Run(NamedTuple):
    """One finished command."""

    seconds: float
    peak_bytes: int  # resident, of its largest process
    output: str
    cpu_seconds: float


def measure(
    command: list[str | Path], folder: str, expect: int | tuple[int, ...] = 0, **env: str
) -> Run:
    """Runs the command to its end."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=errors, env={**os.environ, **env}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode not in (expect if isinstance(expect, tuple) else (expect,)):
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Run(seconds, usage.ru_maxrss * 1024, output.read(), usage.ru_utime + usage.ru_stime)


def take_turn(process: "subprocess.Popen[bytes]") -> float:
    """Asks a waiting program for one measurement."""
    assert process.stdin is not None
    assert process.stdout is not None
    process.stdin.write(b"\n")
    process.stdin.flush()
    return float(process.stdout.readline())


def report(what: str, figure: str, target: str, met: bool) -> bool:
    """Prints one line of the table."""
    print(f"{what:44} {figure:40} {target:14} {'met' if met else 'MISSED'}", flush=True)
    return met
