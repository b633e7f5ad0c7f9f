"""The batch at which the card really runs out, at several capacities, against the verdicts."""

import functools

from machine import failures

GIB = 1 << 30
WORKLOADS = {
    "resnet50-fp16": "torchvision:resnet50 --amp fp16",
    "gpt2-bf16": "hf:gpt2 --amp bf16 --seq 256",
    "yolov3-off": "yolov3",
    "vit_b_16-bf16": "torchvision:vit_b_16 --amp bf16",
}
# What a neighbour leaves of the card. Without one, a try takes longest, so only two are made so.
CASES = [(name, room) for room in (8, 20) for name in WORKLOADS]
CASES += [("gpt2-bf16", None), ("resnet50-fp16", None)]


def compare(machine, name, workload, room):
    trace = machine.results / f"limits/{name}.virtual.vtrace"
    program = ["timed_workload.py", *workload.split(), "--bs", "{bs}", "--timed-steps", 1]
    machine.trace(trace, ["--gpu", machine.gpu, "--bs", 16], *program)
    capacity = machine.simulate(trace)["capacity_bytes"]
    taken = capacity - room * GIB if room and (room + 1) * GIB < capacity else 0
    neighbour = ["--taken", f"{taken}B"]
    found = machine.simulate(trace, *neighbour, "--max-batch")
    largest, safe = found["max_batch"], found["safe_batch"]
    flags = ["--taken", taken, "--safe", safe, "--bs", largest]
    tried = machine.untraced("true_limit.py", *workload.split(), *flags)
    verdicts = {bs: machine.simulate(trace, *neighbour, "--bs", bs)["verdict"] for bs, _ in tried}
    checks = {
        f"batch {bs} is `{verdicts[bs]}`": verdicts[bs] != ("oom" if ran else "fits")
        for bs, ran in tried
    }
    ran = max((bs for bs, ran in tried if ran), default=0)
    return {
        "workload": workload,
        "taken_bytes": taken,
        "tried": tried,
        "max_batch": largest,
        "safe_batch": safe,
        "summary": f"ran at {ran}; predicted {largest}, safely {safe}",
        "failures": failures(checks),
    }


def cases(machine):
    named = {f"{name}-{room or 'all'}": (WORKLOADS[name], room) for name, room in CASES}
    return {name: functools.partial(compare, machine, name, *named[name]) for name in named}
