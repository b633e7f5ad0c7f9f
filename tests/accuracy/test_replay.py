"""A replay as recorded, against PyTorch's own allocator on the virtual device."""

import pytest

from harness import PROGRAMS, PYTHON, info, peaks, printed, run, run_untraced, simulate
from reference_models import TRACED_BATCH, WORKLOADS


@pytest.mark.parametrize("workload", WORKLOADS)
def test_replay_and_untraced_run_have_the_traced_peaks_to_the_byte(workload, traces, tmp_path):
    trace = traces(workload, TRACED_BATCH)
    program = PROGRAMS / "untraced_workload.py"
    untraced = tuple(run_untraced(tmp_path, program, *workload.split(), TRACED_BATCH))
    assert peaks(info(trace)) == untraced
    assert peaks(simulate(trace)) == untraced
    assert info(trace)["unmodelled"] == []


@pytest.mark.parametrize("seed", range(3))
def test_random_requests_fail_where_and_as_they_really_do(seed, tmp_path):
    trace = tmp_path / "random.vtrace"
    card = ["--gpu", "t4", "--memory", "2GiB", "--enforce"]
    command = ["--", PYTHON, PROGRAMS / "random_requests.py", seed]
    real = printed(run("trace", "run", "-o", trace, *card, *command, expect=3))
    assert real["requests"] > 1000
    assert real["retries"] > 1, "flush-and-retry must have succeeded before the last failure"

    oom = simulate(trace)["oom"]
    assert oom["allocated_bytes"] == real["allocated"]
    assert oom["reserved_bytes"] == real["reserved"]
    assert oom["free_bytes"] == real["free"]
    assert f"Tried to allocate {oom['requested_bytes'] / 2**20:.2f} MiB" in real["message"]


def test_flushes_and_smaller_workspaces_match_a_run_on_a_tight_card(traces):
    trace = traces("torchvision:vgg16 --amp off", 64)  # its peak is in a 3 x 3 convolution
    roomy = simulate(trace)
    smallest = roomy["capacity_bytes"] - roomy["margin_bytes"]
    assert smallest < roomy["peak_device_bytes"], "it must fit less than it takes when it can"

    text = run("simulate", trace, "--memory", smallest, expect=1).stdout
    assert "flushes its cache" in text
    assert "and cuDNN takes" in text
    tight = simulate(trace, "--memory", smallest, "--verify")
    assert tight["verified"]["fits"]
    assert peaks(tight) == peaks(tight["verified"])

    too_tight = simulate(trace, "--memory", smallest - 2**21, "--verify")
    assert too_tight["oom"] is not None
    assert not too_tight["verified"]["fits"]
