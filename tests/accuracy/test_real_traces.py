"""Against what tests/gpu/run recorded on an H200, under PyTorch 2.11."""

import json

import pytest

from event_comparison import compare_events
from harness import MIB, PYTHON, ROOT, info, peaks, printed, run, simulate, trace_command
from reference_models import STATED_ERRORS

RECORDED = ROOT / "tests/gpu/h200"
NAMES = sorted(path.name.partition(".")[0] for path in RECORDED.glob("*.real.vtrace"))


@pytest.mark.parametrize("name", NAMES)
def test_a_real_trace_replays_and_matches_the_virtual_one(name):
    real, virtual = (RECORDED / f"{name}.{kind}.vtrace" for kind in ("real", "virtual"))
    allocated, reserved = peaks(info(real))
    assert peaks(simulate(real)) == (pytest.approx(allocated, rel=0.001), reserved)
    assert info(real)["step_kernel_ms"] > 0
    compared = compare_events(*(run("trace", "events", one).stdout for one in (real, virtual)))
    assert compared["events"] > 30_000
    assert compared["differing_events"] == 0
    assert reserved <= simulate(virtual)["peak_reserved_bytes"] * (
        1 + STATED_ERRORS["virtual_device"]
    )


def test_the_rules_for_library_workspaces_do_not_fall_short(tmp_path):
    real = json.loads((RECORDED / "library-calls.json").read_text())
    # As in 2.11, where the workspace is kept and so is no part of any call's rise.
    env = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}
    program = ROOT / "tests/gpu/library_calls.py"
    virtual = printed(trace_command(tmp_path, "--gpu h200", PYTHON, program, env=env).result)
    assert {name for name in real if virtual[name] < real[name]} == set()
    assert virtual["batch norm channels last"] < real["batch norm channels last"] + MIB
