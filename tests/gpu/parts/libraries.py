"""What NVIDIA's libraries take, how fast their products are, and how cuDNN describes the card."""

import functools
import json

from machine import last_json


def compare_workspaces(machine):
    """The virtual device works these out by rules, which must not fall short."""
    real = machine.untraced("library_calls.py")
    trace = machine.scratch / "library-calls.vtrace"
    flags = ["--gpu", machine.gpu, "--steps", "all"]
    virtual = last_json(machine.trace(trace, flags, "library_calls.py"))
    return {
        "real": real,
        "virtual": virtual,
        "summary": f"{len(real)} calls",
        "failures": [
            f"{name} takes more on the GPU" for name in real if virtual[name] < real[name]
        ],
    }


def record(machine, program):
    figures = json.loads(machine.run(machine.python, program))
    return {"real": figures, "summary": "recorded", "failures": []}


def cases(machine):
    recorded = ("cudnn_device", "host_link", "lone_communicator", "products")
    return {"workspaces": functools.partial(compare_workspaces, machine)} | {
        name: functools.partial(record, machine, f"{name}.py") for name in recorded
    }
