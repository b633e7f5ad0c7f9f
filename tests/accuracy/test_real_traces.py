"""Against what tests/gpu/run recorded on an H200, under PyTorch 2.11."""

import json

import pytest

from event_comparison import compare_events
from harness import MIB, PYTHON, ROOT, info, peaks, printed, run, simulate, sweep, trace_command
from reference_models import STATED_ERRORS
from trace_reading import events, read_trace, write_trace

RECORDED = ROOT / "tests/gpu/h200"
NAMES = sorted(path.name.partition(".")[0] for path in RECORDED.glob("*.real.vtrace"))
# PyTorch 2.11 keeps cuBLAS's workspace between calls.
AS_RECORDED = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}


@pytest.mark.parametrize("name", NAMES)
def test_a_real_trace_replays_and_matches_the_virtual_one(name):
    real, virtual = (RECORDED / f"{name}.{kind}.vtrace" for kind in ("real", "virtual"))
    allocated, reserved = peaks(info(real))
    assert peaks(simulate(real)) == (pytest.approx(allocated, rel=0.001), reserved)
    assert info(real)["step_kernel_ms"] > 0
    compared = compare_events(*(run("trace", "events", one).stdout for one in (real, virtual)))
    assert compared["events"] > 30_000
    assert compared["differing_events"] == 0


def problem_of(trace, call):
    problem = trace.convolutions[call.convolution - 1].problem
    return problem.direction, *problem.input.sizes, *problem.filter.sizes, *problem.stride


def with_workspaces_of(real, trace):
    """Gives each convolution that took a workspace the size that it took on the GPU."""
    calls = [one for one in events(real, "library_call") if one.convolution]
    taken = {problem_of(real, one): one.workspace_bytes for one in calls}
    allocations = events(trace, "allocate")
    for call in events(trace, "library_call"):
        if call.convolution and call.workspace:
            call.workspace_bytes = max(taken[problem_of(trace, call)], 1)
            allocations[call.workspace - 1].bytes = call.workspace_bytes
    return trace


@pytest.mark.parametrize("name", NAMES)
def test_a_fresh_trace_needs_the_card_that_the_real_one_did(name, tmp_path):
    model, amp, batch = name.split("-")
    workload = model if model == "yolov3" else f"torchvision:{model}"
    fresh, real = tmp_path / "fresh.vtrace", RECORDED / f"{name}.real.vtrace"
    flags = ("--amp", amp, "--bs", batch.removeprefix("bs"), "--gpu", "h200")
    run("trace", "run", workload, *flags, "-o", fresh, env=AS_RECORDED)
    ours, theirs = (simulate(one, "--gpu", "h200") for one in (fresh, real))
    error = STATED_ERRORS["virtual_device"]
    needs = [one["capacity_bytes"] - one["margin_bytes"] for one in (ours, theirs)]
    assert needs[0] == pytest.approx(needs[1], rel=STATED_ERRORS["smallest_capacity"])

    # On a roomy card, a workspace that is a few MiB larger can miss a cached block of gigabytes.
    write_trace(tmp_path / "t.vtrace", with_workspaces_of(read_trace(real), read_trace(fresh)))
    reserved = simulate(tmp_path / "t.vtrace", "--gpu", "h200")["peak_reserved_bytes"]
    assert reserved == pytest.approx(theirs["peak_reserved_bytes"], rel=error)


def test_the_rules_for_library_workspaces_do_not_fall_short(tmp_path):
    real = json.loads((RECORDED / "library-calls.json").read_text())
    program = ROOT / "tests/gpu/programs/library_calls.py"
    virtual = printed(
        trace_command(tmp_path, "--gpu h200", PYTHON, program, env=AS_RECORDED).result
    )
    assert {name for name in real if virtual[name] < real[name]} == set()
    assert virtual["batch norm channels last"] < real["batch norm channels last"] + MIB


def pointwise_workspaces(path):
    trace = read_trace(path)
    found = {}
    for call in events(trace, "library_call"):
        problem = trace.convolutions[call.convolution - 1].problem
        if call.convolution and problem.filter.sizes[2] == 1:
            shapes = (*problem.input.sizes, *problem.filter.sizes)
            found[problem.direction, shapes] = call.workspace_bytes
    return found


def test_1x1_convolutions_take_the_workspaces_that_they_did_on_the_gpu(traces):
    real = pointwise_workspaces(RECORDED / "resnet50-fp16-bs16.real.vtrace")
    virtual = pointwise_workspaces(traces("torchvision:resnet50 --amp fp16", 16, "--gpu", "h200"))
    assert virtual.keys() == real.keys()
    near = [key for key in real if abs(virtual[key] - real[key]) < 2 * MIB]
    assert len(near) >= len(real) - 1 == 44
    assert sum(virtual.values()) == pytest.approx(sum(real.values()), rel=0.05)


@pytest.mark.parametrize("name", NAMES)
def test_measured_kernel_times_are_kept_on_their_own_card(name):
    real = RECORDED / f"{name}.real.vtrace"
    result = simulate(real)
    kernels = info(real)["step_kernel_ms"] - result["time"]["input_copy_ms"]
    assert kernels <= result["step_ms"] <= kernels + 1.1 * result["time"]["host_ms"]


def test_the_one_step_that_was_timed_on_the_host():
    """It took 370.5 ms, with the copy of its batch."""
    result = simulate(RECORDED / "yolov3-off-bs128.real.vtrace")
    assert result["step_ms"] + result["time"]["input_copy_ms"] == pytest.approx(370.5, rel=0.05)


def test_measured_times_are_scaled_to_other_cards_and_batches():
    real = RECORDED / "vit_b_16-off-bs512.real.vtrace"
    own = simulate(real)["step_ms"]
    assert simulate(real, "--bs", 128)["step_ms"] == pytest.approx(own / 4, rel=0.05)
    # Its fp32 products are bound by arithmetic, of which an H100 has as much and an A100 a third.
    assert own < simulate(real, "--gpu", "h100")["step_ms"] < 1.15 * own
    assert 2.3 * own < simulate(real, "--gpu", "a100-80gb")["step_ms"] < 3.5 * own
    assert any(
        "scaled from those measured" in one for one in simulate(real, "--gpu", "t4")["assumptions"]
    )
    # Times that were measured in fp32 say nothing of half precision.
    assert simulate(real, "--amp", "fp16")["step_ms"] < own / 4


def test_a_graph_replays_the_measured_kernels():
    real = RECORDED / "resnet50-off-bs512.real.vtrace"
    assert simulate(real, "--cuda-graphs")["step_ms"] == pytest.approx(
        simulate(real)["step_ms"], rel=0.03
    )


def test_a_changed_card_is_not_the_one_that_was_measured_on(tmp_path):
    real, cards = RECORDED / "resnet50-off-bs512.real.vtrace", tmp_path / "cards.toml"
    cards.write_text('[[gpu]]\nid = "h200"\nbandwidth_gbs = 1000')
    before, after = (
        sweep(real, "--gpu", "h100,h200", *flags) for flags in ([], ["--catalogue", cards])
    )
    assert after[0]["step_ms"] == before[0]["step_ms"]
    assert after[1]["step_ms"] > 2 * before[1]["step_ms"]
