"""Each doubt has its bytes, and one that has no bound rules `fits` out."""

import pytest
import tomllib

from harness import ROOT, SAMPLE, answer, run, simulate


def doubts_of(result):
    return {one["id"]: one for one in result["doubts"]}


def test_the_doubts_add_up_to_the_range():
    result = simulate(SAMPLE, "--bs", 8, "--amp", "fp16")
    doubts, (low, high) = result["doubts"], result["range_bytes"]
    # The reserved peak of a roomy card is less sure than the capacity that the job needs.
    stated = tomllib.loads((ROOT / "simulator/rules.toml").read_text())["error"]
    wider = (stated["virtual_device"] - stated["smallest_capacity"]) * result["peak_reserved_bytes"]
    more, less = (sum(one[side] for one in doubts) for side in ("more_bytes", "less_bytes"))
    assert high == pytest.approx(result["peak_device_bytes"] + more + wider, abs=1)
    assert low == pytest.approx(result["peak_device_bytes"] - less - wider, abs=1)
    assert [one["id"] for one in doubts] == [one.split(":")[0] for one in result["assumptions"]]
    assert doubts_of(result)["batch"]["remedy"] == "--retrace runs the program instead"
    assert answer("explain", SAMPLE, "--bs", 8, "--amp", "fp16")["doubts"] == doubts


def test_the_text_has_the_bytes_and_the_remedy():
    mebibytes = doubts_of(simulate(SAMPLE))["virtual-device"]["more_bytes"] / 2**20
    lines = run("simulate", SAMPLE).stdout.splitlines()
    (line,) = (one for one in lines if one.startswith("  virtual-device"))
    assert f"+/-{mebibytes:.2f} MiB" in line
    assert line.endswith("a trace from a real GPU removes this")


def test_one_stage_of_a_pipeline_says_nothing_of_the_others(script):
    program = script("""
        import torch.distributed as dist
        dist.init_process_group("nccl")
        dist.send(torch.ones(8, device="cuda"), 1)
    """)
    program.run("--world", 2)
    result = simulate(program.trace)
    assert (result["verdict"], doubts_of(result)["ranks"]["more_bytes"]) == ("close", None)
    ddp = simulate(SAMPLE.with_name("resnet18-ddp-bs64.vtrace"))
    assert (ddp["verdict"], doubts_of(ddp)["ranks"]["more_bytes"]) == ("fits", 0)


@pytest.mark.parametrize(
    ("line", "verdict", "is_bounded"),
    [
        ("print(scores.sum().item())", "fits", lambda more: more == 0),
        ("scores[scores > 0.5]", "fits", lambda more: more > 0),
        ("torch.ones(int(scores.long().max()), device='cuda')", "close", lambda more: more is None),
        ("scores.repeat_interleave(scores.long())", "close", lambda more: more is None),
    ],
    ids=["logged", "mask", "length", "repeats"],
)
def test_a_guess_is_as_large_as_what_it_decides(script, line, verdict, is_bounded):
    program = script(f"""
        scores = (torch.rand(1024, 1024, device="cuda") @ torch.rand(1024, 1024, device="cuda"))[0]
        {line}
    """)
    program.run()
    result = simulate(program.trace)
    assert result["verdict"] == verdict
    assert is_bounded(doubts_of(result)["guesses"]["more_bytes"])
