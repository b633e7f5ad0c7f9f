"""What the tests of `vramcast search` share."""

import json
import shlex
from pathlib import Path

from harness import PYTHON, run, simulate

DENSE = Path(__file__).parent / "programs/dense.py"


def dense(quirks="plain", width=1024):
    return ["--", PYTHON, DENSE, "{bs}", width, quirks]


def search(flags, command, expect=0, **options):
    result = run("vramcast", "search", "--json", *flags.split(), *command, expect=expect, **options)
    return json.loads(result.stdout)


def run_option(option, folder):
    """What `simulate` says of the option's own command, which must not run out."""
    words = shlex.split(option["trace_command"])
    start = words.index("trace")
    (folder / "plan.json").write_text(json.dumps(option["plan"]))
    settings = dict(one.split("=", 1) for one in words[:start])
    flags = ["-o", "own.vtrace", "--once", *words[start + 2 :]]
    run("trace", "run", *flags, cwd=folder, env=settings, whole=True)
    return simulate(folder / "own.vtrace")


def runs_whole(folder, flags, command):
    words = ["run", "-o", "whole.vtrace", "--enforce", "--steps", "all", *flags.split(), *command]
    return run("trace", *words, cwd=folder, expect=(0, 3)).returncode == 0
