"""Runs vramcast, and the programs that it is held against."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from turns import used_on_device

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/gpu/programs"
PREDICTED = ("peak_allocated_bytes", "peak_reserved_bytes", "peak_device_bytes", "range_bytes")


class Machine:
    """`gpu` is the card of the catalogue that stands for the real one."""

    def __init__(self, prefix, results, scratch):
        self.results, self.scratch, self.gpu = results, scratch, None
        self._vramcast = prefix / "bin/vramcast"
        self._env = {**os.environ, "VRAMCAST_PYTHON": sys.executable, "VRAMCAST_GPU": ""}
        (results / "turn").touch()
        self._env["GPU_TURN"] = str(results / "turn")
        self._env["GPU_IDLE"] = str(used_on_device())
        # Whoever has the GPU to itself moves to these, so that the others do not slow its host.
        cores = sorted(os.sched_getaffinity(0))
        quiet = cores[-max(len(cores) // 4, 1) :]
        self._env["GPU_QUIET_CORES"] = " ".join(map(str, quiet))
        os.sched_setaffinity(0, cores[: -len(quiet)] or cores)
        # Programs are started by names that any machine has, since a trace stores its command.
        self._env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.python = Path(sys.executable).name
        packages = Path(importlib.util.find_spec("torch").origin).parents[1]
        self._env.setdefault("VRAMCAST_CUDNN", str(packages / "nvidia/cudnn/lib/libcudnn.so.9"))

    def run(self, *command, folder=PROGRAMS, expect=(0,)):
        done = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, env=self._env, cwd=folder
        )
        if done.returncode not in expect:
            raise RuntimeError(f"{command}: exit code {done.returncode}: {done.stderr[-2500:]}")
        return done.stdout

    def untraced(self, *program, folder=PROGRAMS):
        """The JSON on the last line that it prints."""
        return last_json(self.run(self.python, *program, folder=folder))

    def trace(self, path, flags, *program, folder=PROGRAMS):
        """On the real GPU, unless `flags` name a card."""
        command = ["trace", "run", "-o", path, *flags, "--", self.python, *program]
        return self.run(self._vramcast, *command, folder=folder)

    def vramcast(self, *arguments):
        return self.run(self._vramcast, *arguments, expect=(0, 1))

    def info(self, trace):
        return json.loads(self.vramcast("trace", "info", trace, "--json"))

    def simulate(self, trace, *flags):
        return json.loads(self.vramcast("simulate", trace, *flags, "--json"))["results"][0]


def last_json(output):
    return json.loads(output.splitlines()[-1])


def peaks(answer):
    return answer["peak_allocated_bytes"], answer["peak_reserved_bytes"]


def prediction(answer):
    """What is kept of an answer of `simulate`."""
    return {key: answer[key] for key in (*PREDICTED, "step_ms", "verdict")}


def is_under_top_of_range(used, predicted):
    """Above it, a `fits` could be wrong."""
    top = predicted["range_bytes"][1]
    return top is None or used <= top


def failures(checks):
    return [failure for failure, passed in checks.items() if not passed]


def errors(predicted, measured):
    """As a line of text."""
    pairs = {
        "allocated": ("peak_allocated_bytes", "peak_allocated_bytes"),
        "reserved": ("peak_reserved_bytes", "peak_reserved_bytes"),
        "nvidia-smi": ("peak_device_bytes", "nvidia_smi_bytes"),
        "step": ("step_ms", "step_ms"),
    }
    return ", ".join(
        f"{label} {predicted[ours] / measured[theirs] - 1:+.1%}"
        for label, (ours, theirs) in pairs.items()
        if predicted[ours] and measured.get(theirs)
    )
