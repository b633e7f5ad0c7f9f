"""Plans against PyTorch's planners, in real time and allocated memory."""

import functools
import itertools
import json

from machine import ROOT, last_json, prediction

BATCHES = {
    "torchvision:efficientnet_b4": 30,
    "yolov3": 36,
    "torchvision:resnet50": 200,
    "hf:gpt2": 11,
    "torchvision:vit_b_16": 150,
    "unet": 40,
}
ILP_SHARES = (0.8, 0.6)
BUDGETS = (1, 0.7, 0.4)
PLAN_SHARES = (0.65, 0.4)  # of the eager job's device peak
STEP = "planned_step.py"


def virtual(machine):
    return ["--gpu", machine.gpu, "--steps", "all", "--once"]


def eager_trace(machine, name, model):
    trace = machine.scratch / f"{name}.vtrace"
    machine.trace(trace, virtual(machine), STEP, model, BATCHES[model])
    return trace


def plan_for(machine, trace, memory, *flags):
    """The option that is a plan alone, and the file that it was written to; or nothing."""
    flags = ["--memory", f"{round(memory)}B", "--same-results", *flags, "--json"]
    for option in json.loads(machine.vramcast("advise", trace, *flags))["options"]:
        if option["plan"] and len(option["changes"]) == 1:
            trace.with_suffix(".json").write_text(json.dumps(option["plan"]))
            return option, trace.with_suffix(".json")
    return None, None


def plan_within(machine, trace, allocated, *flags):
    """By its peak on the whole card, where cuDNN has room for any workspace."""
    memory = allocated * 1.3
    for _ in range(12):
        option, path = plan_for(machine, trace, memory, *flags)
        whole = option and machine.simulate(trace, "--checkpoint", path)
        over = whole["peak_allocated_bytes"] - allocated if whole else allocated * 0.05
        if over <= 0:
            return whole, path
        memory -= max(over, allocated * 0.01)
    return None, None


def row(figures):
    summary = "; ".join(
        f"{name} {one['step_ms']:.1f} ms, {one['peak_allocated_bytes'] / 2**30:.2f} GiB"
        for name, one in figures.items()
    )
    return figures | {"summary": summary or "none", "failures": []}


def against_ilp(machine, name, model, share):
    solve = [ROOT / "tests/programs/pytorch_planners.py", model, BATCHES[model], "solve", share]
    solved = machine.trace(machine.scratch / f"{name}.vtrace", virtual(machine), *solve)
    (decided,) = last_json(solved)
    step = functools.partial(machine.untraced, STEP, model, BATCHES[model])
    figures = {"plain": step()}
    (decision := machine.scratch / f"{name}.ilp").write_text(json.dumps(decided))
    if not decided:
        return row(figures)
    figures["sac_ilp"] = step("--ilp", decision)
    trace, most = eager_trace(machine, name, model), figures["sac_ilp"]["peak_allocated_bytes"]
    for kind, flags in {"plan": [], "no_offload": ["--no-offload"]}.items():
        predicted, path = plan_within(machine, trace, most, *flags)
        if predicted:
            figures[kind] = step("--plan", path) | {"predicted": prediction(predicted)}
    return row(figures)


def with_budget(machine, model, budget):
    return row({"compiled": machine.untraced(STEP, model, BATCHES[model], "--budget", budget)})


def with_plan(machine, name, model, share):
    """The leanest, where none reaches that share."""
    trace, option = eager_trace(machine, name, model), None
    peak = machine.simulate(trace)["peak_device_bytes"]
    while not option and share < 1:
        option, path = plan_for(machine, trace, peak * share, "--no-offload")
        share += 0.05
    words = [STEP, model, BATCHES[model], "--budget", 1, "--plan", path]
    return row({"compiled": machine.untraced(*words)} if option else {})


def eager_cases(machine):
    named = {f"{m.rpartition(':')[2]}-{one}": (m, one) for m in BATCHES for one in ILP_SHARES}
    return {name: functools.partial(against_ilp, machine, name, *named[name]) for name in named}


def compiled_cases(machine):
    """A setting at a time, so that later ones find their model's kernels compiled."""
    budgets, plans = [("budget", one) for one in BUDGETS], [("plan", one) for one in PLAN_SHARES]
    cases = {}
    for way, setting in filter(None, itertools.chain(*itertools.zip_longest(budgets, plans))):
        for model in BATCHES:
            name = f"{model.rpartition(':')[2]}-{way}-{setting}"
            case = functools.partial(with_plan, machine, name)
            if way == "budget":
                case = functools.partial(with_budget, machine)
            cases[name] = functools.partial(case, model, setting)
    return cases
