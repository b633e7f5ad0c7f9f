"""What tracing adds to a step whose pace the host sets. Nothing else runs meanwhile."""

import statistics

from machine import last_json

PROGRAM = "timed_workload.py torchvision:resnet50 --amp fp16 --bs 16 --timed-steps 40"


def compare(machine):
    trace = machine.scratch / "overhead.vtrace"
    untraced, traced = [], []
    for _ in range(2):
        untraced.append(machine.untraced(*PROGRAM.split())["step_ms"])
        traced.append(last_json(machine.trace(trace, ["--steps", "all"], *PROGRAM.split())))
    traced = [one["step_ms"] for one in traced]
    ratio = statistics.mean(traced) / statistics.mean(untraced)
    return {
        "untraced_ms": untraced,
        "traced_ms": traced,
        "summary": f"tracing adds {ratio - 1:.1%} to {statistics.mean(untraced):.1f} ms",
        "failures": [],
    }


def cases(machine):
    return {"resnet50-fp16-bs16": lambda: compare(machine)}
