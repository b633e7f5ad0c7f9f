"""--verify, --retrace and --scale under what-ifs."""

import pytest

from harness import SAMPLE, assumption_names, info, peaks, refusal, run, simulate
from what_if_errors import traced_with

OWN = """
    import sys

    model = nn.Sequential(*(nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(8))).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.ones(32, int(sys.argv[1]), 512, device="cuda")).sum().backward()
        optimizer.step()
"""


def test_verify_makes_the_changes_in_a_workload(traces):
    trace = traced_with(traces, "torchvision:resnet50", "--amp off")
    flags = ("--checkpoint", "Bottleneck", "--optimizer", "sgd", "--accumulate", 2)
    result = simulate(trace, *flags, "--verify")
    assert peaks(result["verified"]) == pytest.approx(peaks(result), rel=0.05)
    assert peaks(result["verified"])[0] < peaks(info(trace))[0] / 2


def test_verify_in_a_command_says_what_it_cannot_change(script):
    program = script(OWN)
    program.run("--bs", 32, arguments=[512])
    made = simulate(program.trace, "--checkpoint", "every:1", "--freeze", "0", "--verify")
    assert peaks(made["verified"]) == pytest.approx(peaks(made), rel=0.01)
    assert peaks(made)[0] < 0.8 * peaks(info(program.trace))[0]
    for flags, cause in [("--cuda-graphs", "--cuda-graphs cannot"), ("--accumulate=2", "{bs}")]:
        unmade = simulate(program.trace, flags, "--verify")
        assert unmade["verified"] is None
        assert any(one.startswith("not-verified") and cause in one for one in unmade["assumptions"])
        assert not any("--retrace" in one for one in unmade["assumptions"])


def test_a_placeholder_is_scaled(script):
    program = script(OWN)
    program.run("--bs", 32, "--scale", "length=256", arguments=["{length}"])
    scaled = simulate(program.trace, "--retrace", "--scale", "length=1024", "--amp", "bf16")
    assert not {"amp", "not-verified"} & assumption_names(scaled)
    assert "{width}" in refusal("simulate", program.trace, "--retrace", "--scale", "width=2")
    program.run("--bs", 32, "--amp", "bf16", arguments=[1024])
    assert peaks(scaled) == peaks(simulate(program.trace))


def test_a_workloads_size_is_scaled(traces):
    trace = traced_with(traces, "torchvision:resnet50", "--amp off")
    scaled = simulate(trace, "--retrace", "--scale", "size=320")
    assert peaks(scaled) == peaks(info(traced_with(traces, "torchvision:resnet50", "--size 320")))
    assert "--retrace" in refusal("simulate", trace, "--scale", "size=320")


def test_an_imported_recording_has_no_what_ifs(tmp_path):
    run("trace", "export", SAMPLE, "--to", "snapshot", "-o", tmp_path / "job.pickle")
    assert "trace run" in refusal("simulate", tmp_path / "job.pickle", "--amp", "bf16")
