"""The planner against a replay of every plan that there is for a small model."""

import json

import pytest

from harness import PROGRAMS, PYTHON, answer, simulate, sweep
from planned_models import plan_alone

DEPTH = 5


def all_plans(first=0):
    if first == DEPTH:
        yield []
        return
    yield from all_plans(first + 1)
    for last in range(first + 1, DEPTH + 1):
        members = [f"layers.{i}" for i in range(first, last)]
        for treatment in ("recompute", "selective", "offload"):
            for rest in all_plans(last):
                yield [{"do": treatment, "modules": members}, *rest]


@pytest.mark.parametrize("seed", range(8))
def test_within_two_percent_of_the_best_and_never_below_the_bound(traces, full, seed, tmp_path):
    if seed > 0 and not full:
        pytest.skip("with --full")
    trace = traces("", 131072, "--", PYTHON, PROGRAMS / "branching.py", seed, DEPTH, "{bs}")
    peak, plan = simulate(trace)["peak_device_bytes"], tmp_path / "plan.json"
    capacities = [int(peak * share) for share in (1, 0.9, 0.8, 0.7, 0.6)]
    replays = []
    for runs in all_plans():
        plan.write_text(json.dumps({"model": {"class": "Branching"}, "runs": runs}))
        replays.append(
            sweep(trace, "--checkpoint", plan, "--memory", ",".join(map(str, capacities)))
        )
    least = min(
        one["peak_allocated_bytes"] for results in replays for one in results if one["fits"]
    )
    assert answer("advise", trace)["lower_bound"]["bytes"] <= least

    excess = []
    for capacity, results in zip(capacities, zip(*replays, strict=True), strict=True):
        best = min((one["step_ms"] for one in results if one["fits"]), default=None)
        option = plan_alone(trace, plan, "--memory", capacity)
        if best is not None:
            excess.append(option["step_ms"] / best - 1 if option else float("inf"))
    print(f"| seed {seed} | {' | '.join(f'{one:.2%}' for one in excess)} |")
    assert max(excess) <= 0.02
