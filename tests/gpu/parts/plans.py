"""A plan's real gradients, memory and time, as `advise` wrote it and with all of it offloaded."""

import functools
import json

from machine import errors, failures, is_under_top_of_range, prediction

WORKLOADS = {
    "resnet50": ("torchvision:resnet50 --amp bf16", 128),
    "vit_b_16": ("torchvision:vit_b_16 --amp bf16", 64),
    "gpt2": ("hf:gpt2 --amp bf16 --seq 512", 8),
}
SHARE = 0.75  # of the peak, that the plan is made for


def compare(machine, name, workload, batch, offloads):
    trace, plan = (machine.results / f"plans/{name}.{one}" for one in ("virtual.vtrace", "plan"))
    words = [*workload.split(), "--bs", batch]
    flags = ["--gpu", machine.gpu, "--steps", "all", "--bs", batch]
    machine.trace(trace, flags, "timed_workload.py", *words)
    memory = round(machine.simulate(trace)["peak_device_bytes"] * SHARE)
    scratch = machine.scratch / f"{name}.json"
    machine.vramcast("advise", trace, "--memory", f"{memory}B", "--no-offload", "--plan", scratch)
    content = json.loads(scratch.read_text())
    for run in content["runs"] if offloads else ():
        run["do"] = "offload"
    for path in (scratch, plan):
        path.write_text(json.dumps(content))
    predicted = prediction(machine.simulate(trace, "--checkpoint", scratch))
    gradients = machine.untraced("planned_gradients.py", *words, "--plan", plan)
    untraced = machine.untraced("timed_workload.py", *words, "--plan", plan)
    checks = {
        "the gradients differ": gradients["planned"] <= 2 * gradients["again"],
        "nvidia-smi is over the range": is_under_top_of_range(
            untraced["nvidia_smi_bytes"], predicted
        ),
    }
    return {
        "workload": f"{workload} --bs {batch}",
        "gradients": gradients,
        "untraced": untraced,
        "predicted": predicted,
        "summary": f"gradients move by {gradients['planned']:.1e}, and by {gradients['again']:.1e} "
        f"without it; {errors(predicted, untraced)}",
        "failures": failures(checks),
    }


def cases(machine):
    return {
        f"{model}-{way}": functools.partial(
            compare, machine, f"{model}-{way}", *WORKLOADS[model], way == "offload"
        )
        for model in WORKLOADS
        for way in ("recompute", "offload")
    }
