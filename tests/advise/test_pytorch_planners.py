"""Plans against PyTorch's own planners, both really run. It prints the rows of docs/planners.md."""

import hashlib
import json

import pytest

from harness import PROGRAMS, PYTHON, info, printed, simulate, trace_command
from planned_models import BATCHES, UNET, needed, plan_alone, trace_of

PROGRAM = PROGRAMS / "pytorch_planners.py"
ILP_SHARES = (0.8, 0.6)
BUDGETS = (0.7, 0.4)
ATTEMPTS = 16
# A step with our plan, to one with the rival's in the same memory. The compiler chooses among
# single operators, and a plan among module calls, so the budget can be ahead.
MOST_STEP_RATIO = {"`sac_ilp`": 1.01, "budget": 1.04}


def saved(folder, text):
    """Traces are stored by their arguments, so a file's name has to follow its contents."""
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    path.write_text(text)
    return path


def rivals(traces, model, folder):
    """Yields each setting's name, and what `simulate` says of its run, if it has one."""
    batch = BATCHES[model]

    def run(*arguments, expect=0):
        trace = traces("", batch, "--", PYTHON, PROGRAM, model, "{bs}", *arguments, expect=expect)
        return simulate(trace) if info(trace)["steps"] else None

    command = (PYTHON, PROGRAM, model, batch, "solve", *ILP_SHARES)
    solved = printed(trace_command(folder, f"--bs {batch}", *command).result)
    for share, modules in zip(ILP_SHARES, solved, strict=True):
        # It decides on fake tensors, and with real ones GPT-2 calls other operators.
        result = modules and run("follow", saved(folder, json.dumps(modules)), expect=(0, 3))
        yield f"`sac_ilp` {share}", result
    for budget in BUDGETS:
        yield f"budget {budget}", run("budget", budget)


def plan_within(traces, model, capacity, folder):
    """A plan whose real run needs no more than that, and what `simulate` says of the run."""
    trace, plan = trace_of(traces, model), folder / "plan.json"
    plain = simulate(trace)
    if needed(plain) <= capacity:
        return {"runs": []}, plain
    # `advise` leaves room for the known error, and the rival's capacity has none.
    asked = capacity * plain["range_bytes"][1] // plain["peak_device_bytes"]
    for _ in range(ATTEMPTS):
        option = plan_alone(trace, plan, "--memory", asked)
        if not option:
            break
        needs = asked - option["margin_bytes"]
        if needs <= capacity:
            real = simulate(trace_of(traces, model, "--plan", saved(folder, plan.read_text())))
            if (needs := needed(real)) <= capacity:
                return option["plan"], real
        # Fragmentation can put one plan far over, which says little of the next.
        asked -= min(max(needs - capacity, capacity // 200), capacity // 50)
    return None, None


def cells(result, plain):
    if not result:
        return ["none", "", ""]
    sizes = (f"{one / 2**30:.2f}" for one in (needed(result), result["peak_allocated_bytes"]))
    return [*sizes, f"{result['step_ms'] / plain['step_ms'] - 1:+.1%}"]


@pytest.mark.parametrize("model", BATCHES)
def test_plans_against_sac_ilp_and_the_activation_memory_budget(traces, full, model, tmp_path):
    if not full and model != UNET:
        pytest.skip("with --full")
    plain, name = simulate(trace_of(traces, model)), model.rpartition(":")[2]
    print(f"{name}: {' | '.join(cells(plain, plain)[:2])} | {plain['step_ms']:.0f} ms")
    ratios = {}
    for setting, rival in rivals(traces, model, tmp_path):
        plan, own = plan_within(traces, model, needed(rival), tmp_path) if rival else (None, None)
        if rival:
            assert own, f"no plan needs as little as {setting}"
            assert needed(own) <= needed(rival)
            ratios[setting] = own["step_ms"] / rival["step_ms"]
        row = [name, setting, *cells(rival, plain), *cells(own, plain)]
        if plan and any(one["do"] == "offload" for one in plan["runs"]):
            row[-1] += ", offloads"
        print(f"| {' | '.join(row)} |", flush=True)
    assert {setting.split()[0] for setting in ratios} == set(MOST_STEP_RATIO)
    assert all(one <= MOST_STEP_RATIO[setting.split()[0]] for setting, one in ratios.items())
    assert min(ratios.values()) < 1, "no plan is quicker than its rival"
