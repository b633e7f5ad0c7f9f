"""Two traces, side by side."""

import pytest

from harness import MIB, SAMPLE, answer, refusal, run

MODEL = """
    import sys
    from collections import OrderedDict
    parts = OrderedDict(
        first=nn.Linear(1024, 1024), act=getattr(nn, sys.argv[1])(), last=nn.Linear(1024, 1024)
    )
    model = nn.Sequential(*(nn.Sequential(__import__("copy").deepcopy(parts)) for _ in range(6)))
    optimizer = torch.optim.SGD(model.cuda().parameters())
    while True:
        optimizer.zero_grad()
        model(torch.empty(8192, 1024, device="cuda")).sum().backward()
        optimizer.step()
"""


def test_a_trace_does_not_differ_from_itself():
    difference = answer("diff", SAMPLE, SAMPLE)
    entries = [*difference["categories"].values(), *difference["modules"], *difference["operators"]]
    assert {one["change"] for one in entries} == {0}
    assert "is the same" in run("vramcast", "diff", SAMPLE, SAMPLE).stdout


def test_a_change_of_activation_is_put_down_to_it(script):
    """GELU saves its input, where ReLU shares its output with the next layer."""
    program = script(MODEL)
    program.run("--bs", 8192, arguments=["ReLU"])
    before = program.trace.rename(program.folder / "before.vtrace")
    program.run("--bs", 8192, arguments=["GELU"])
    difference = answer("diff", before, program.trace)
    whole = difference["peak_allocated_bytes"]
    assert whole["change"] == whole["b"] - whole["a"] > 0
    for table in (difference["categories"].values(), difference["modules"], difference["lines"]):
        assert sum(one["change"] for one in table) == whole["change"]
    changes = {one["name"]: one["change"] for one in difference["modules"]}
    assert changes["0.first"] == 32 * MIB
    sample = difference["sample"]["categories"]["activations"]["change"]
    assert sample == pytest.approx(6 * 4096, abs=4096)
    assert difference["categories"]["parameters"]["change"] == 0


def test_both_must_be_traces(tmp_path):
    assert "absent.vtrace" in refusal("vramcast", "diff", SAMPLE, tmp_path / "absent.vtrace")
