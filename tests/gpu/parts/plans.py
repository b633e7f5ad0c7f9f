"""A plan's real gradients, memory and time, for each way of following one."""

import functools
import json

from machine import errors, failures, is_under_top_of_range, prediction

WORKLOADS = {
    "resnet50": ("torchvision:resnet50 --amp bf16", 128),
    "vit_b_16": ("torchvision:vit_b_16 --amp bf16", 64),
    "gpt2": ("hf:gpt2 --amp bf16 --seq 512", 16),
    "yolov3": ("yolov3", 32),
}
# The flags of `advise`, and of the program. "offload" waits for each copy.
WAYS = {
    "recompute": (["--no-offload"], []),
    "overlap": ([], []),
    "offload": (["--no-offload"], []),
    "captured": (["--no-offload"], ["--cuda-graphs", "whole"]),
}
CANNOT_BE_CAPTURED = "yolov3"  # its loss reads values
SHARE = 0.75  # of the peak, that the plan is made for


def write_plan(machine, trace, way, path):
    memory = round(machine.simulate(trace)["peak_device_bytes"] * SHARE)
    flags = ["--memory", f"{memory}B", "--same-results", *WAYS[way][0], "--json"]
    options = json.loads(machine.vramcast("advise", trace, *flags))["options"]
    plan = next(one["plan"] for one in options if one["plan"])
    for run in plan["runs"] if way == "offload" else ():
        run["do"] = "offload"
    path.write_text(json.dumps(plan))


def compare(machine, model, way):
    (workload, batch), name = WORKLOADS[model], f"{model}-{way}"
    plain, planned = (machine.scratch / f"{name}.{one}.vtrace" for one in ("plain", "planned"))
    plan, words = machine.results / f"plans/{name}.plan", [*workload.split(), "--bs", batch]
    flags = ["--gpu", machine.gpu, "--steps", "all", "--bs", batch]
    machine.trace(plain, flags, "timed_workload.py", *words)
    write_plan(machine, plain, way, plan)
    words += WAYS[way][1]
    machine.trace(planned, flags, "timed_workload.py", *words, "--plan", plan)
    gradients = machine.untraced("planned_gradients.py", *words, "--plan", plan)
    untraced = machine.untraced("timed_workload.py", *words, "--plan", plan)
    from_run = predicted = prediction(machine.simulate(planned))
    if way != "captured":
        (as_json := machine.scratch / f"{name}.json").write_text(plan.read_text())
        predicted = prediction(machine.simulate(plain, "--checkpoint", as_json))
    checks = {
        "the gradients differ": gradients["planned"] <= 2 * gradients["again"],
        "nvidia-smi is over the range": is_under_top_of_range(
            untraced["nvidia_smi_bytes"], predicted
        ),
    }
    return {
        "workload": " ".join(map(str, words)),
        "gradients": gradients,
        "untraced": untraced,
        "predicted": predicted,
        "from_virtual_run": from_run,
        "summary": f"gradients move by {gradients['planned']:.1e}, and by {gradients['again']:.1e} "
        f"without it; {errors(predicted, untraced)}",
        "failures": failures(checks),
    }


def without_plan(machine, model):
    workload, batch = WORKLOADS[model]
    trace, words = machine.scratch / f"{model}.vtrace", [*workload.split(), "--bs", batch]
    machine.trace(trace, ["--gpu", machine.gpu, "--steps", "all"], "timed_workload.py", *words)
    untraced = machine.untraced("timed_workload.py", *words)
    predicted = prediction(machine.simulate(trace))
    summary = errors(predicted, untraced)
    return {"untraced": untraced, "predicted": predicted, "summary": summary, "failures": []}


def cases(machine):
    return {
        f"{model}-{way}": functools.partial(compare, machine, model, way)
        for model in WORKLOADS
        for way in WAYS
        if (model, way) != (CANNOT_BE_CAPTURED, "captured")
    } | {f"{model}-none": functools.partial(without_plan, machine, model) for model in WORKLOADS}
