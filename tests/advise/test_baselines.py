"""Plans against the real change on the virtual device, and against the usual ways to checkpoint."""

import json
import statistics

import pytest

from harness import info, run, simulate, sweep
from planned_models import BATCHES, UNET, plan_alone, trace_of
from trace_reading import events, read_trace
from vramcast.model_changes import chosen_paths
from what_if_errors import STATED

SHARES = (0.8, 0.6, 0.45)


def chain_of(trace):
    """The model's class, and its calls in order: the blocks, and the layers between them."""
    trace = read_trace(trace)
    modules = {one.path.decode(): one.class_name.decode() for one in trace.modules}
    modules[""] = trace.modules[0].class_name.decode()
    blocks = set(chosen_paths(modules, "every:1"))
    within = {path for path in modules for block in blocks if path.startswith(f"{block}.")}
    leaves = set(modules) - {path.rpartition(".")[0] for path in modules if path}
    calls, chain = events(trace, "module_begin"), []
    for call in calls[1:]:
        if call.module == calls[0].module:
            break
        path = trace.modules[call.module - 1].path.decode()
        if path and (path in blocks or path in leaves - within):
            chain.append(f"{path}#{1 + sum(one.startswith(f'{path}#') for one in chain)}")
    return modules[""], chain


def sequential_plans(trace, folder):
    """checkpoint_sequential with each number of segments: all but the last are recomputed."""
    model, chain = chain_of(trace)
    for segments in range(2, len(chain) + 1):
        size = len(chain) // segments
        runs = [chain[start : start + size] for start in range(0, size * (segments - 1), size)]
        runs = [{"do": "recompute", "modules": one} for one in runs]
        path = folder / f"segments{segments}.json"
        path.write_text(json.dumps({"model": {"class": model}, "runs": runs}))
        # PyTorch fails on a segment that begins with a write in place.
        if "in place" not in run("simulate", trace, "--checkpoint", path, expect=(0, 1, 2)).stderr:
            yield path


def fastest_that_fit(trace, policies, capacities):
    found = [
        sweep(trace, "--checkpoint", one, "--memory", ",".join(map(str, capacities)))
        for one in policies
    ]
    return [
        min((one["step_ms"] for one in results if one["fits"]), default=None)
        for results in zip(*found, strict=True)
    ]


def compare(traces, model, folder):
    """Yields, where a baseline fits, the share of its added time that the plan adds."""
    trace, plan = trace_of(traces, model), folder / "plan.json"
    plain = simulate(trace)
    capacities = [int(plain["peak_device_bytes"] * share) for share in SHARES]
    blocks = fastest_that_fit(trace, ["every:1"], capacities)
    segments = fastest_that_fit(trace, list(sequential_plans(trace, folder)), capacities)

    def added(time):
        return "-" if time is None else f"{time / plain['step_ms'] - 1:.1%}"

    for share, capacity, *baselines in zip(SHARES, capacities, blocks, segments, strict=True):
        if simulate(trace, "--memory", capacity)["verdict"] == "fits":
            continue  # once its cache is flushed
        option = plan_alone(trace, plan, "--memory", capacity)
        best = min(filter(None, baselines), default=None)
        assert option or not best
        cells = ["-", "-", "-"]
        if option:
            named = plan.rename(folder / f"{model.rpartition(':')[2]}-{share}.json")
            real = trace_of(traces, model, "--plan", named, "--memory", capacity, "--enforce")
            error = option["peak_allocated_bytes"] / info(real)["peak_allocated_bytes"] - 1
            real_time = simulate(real)["step_ms"]
            cells = [added(option["step_ms"]), added(real_time), f"{error:+.2%}"]
        size = f"{plain['peak_device_bytes'] / 2**30:.1f}"
        row = [model.rpartition(":")[2], BATCHES[model], size, f"{share:.0%}", *cells]
        print(f"| {' | '.join(map(str, [*row, *map(added, baselines)]))} |")
        assert not option or abs(error) <= STATED["plan"]
        if best:
            assert max(option["step_ms"], real_time) <= best
            yield (real_time - plain["step_ms"]) / (best - plain["step_ms"])


@pytest.mark.parametrize("model", BATCHES)
def test_plans_really_fit_and_cost_a_quarter_less_than_the_usual_ways(
    traces, full, model, tmp_path
):
    if not full and model != UNET:
        pytest.skip("with --full")
    shares = list(compare(traces, model, tmp_path))
    assert statistics.mean(shares) <= 0.75
