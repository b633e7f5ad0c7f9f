"""Another card's attention backend, against traces on that card."""

import pytest

from harness import assumption_names, info, peaks, simulate
from what_if_errors import STATED, check, traced_with

TRANSFORMERS = ("torchvision:vit_b_16", "hf:gpt2", "hf:llama-tiny")


@pytest.mark.parametrize("amp", ["bf16", "fp16"])
def test_a_card_before_ampere(traces, full, amp):
    check(traces, full, f"--amp {amp}", "--gpu 2080ti", models=TRANSFORMERS)


def test_gpt2_in_bf16_needs_far_more_on_a_2080_ti(traces):
    trace = traces("hf:gpt2 --amp bf16", 4)
    old = simulate(trace, "--gpu", "2080ti", "--verify")
    assert (old["verdict"], old["verified"]["fits"]) == ("oom", False)
    assert "contradicted" not in assumption_names(old)
    assert "math backend" in "".join(old["assumptions"])
    assert simulate(trace, "--gpu", "3090", "--memory", old["capacity_bytes"])["verdict"] == "fits"


def test_under_a_checkpoint_and_at_another_batch_size(traces):
    flags = "--gpu 2080ti --checkpoint every:1"
    real = peaks(info(traced_with(traces, "hf:llama-tiny", f"--amp bf16 {flags}", 6)))
    for traced, change in (("", flags), ("--checkpoint every:1", "--gpu 2080ti")):
        trace = traced_with(traces, "hf:llama-tiny", f"--amp bf16 {traced}")
        predicted = peaks(simulate(trace, *change.split(), "--bs", 6))
        assert predicted[0] == pytest.approx(
            real[0], rel=STATED["attention"] + STATED["checkpoint"]
        )


def test_a_newer_card_may_need_less_than_the_math_backend_did(traces):
    result = simulate(traced_with(traces, "hf:gpt2", "--amp bf16 --gpu 2080ti"), "--gpu", "h200")
    real = simulate(traced_with(traces, "hf:gpt2", "--amp bf16"))
    assert "--retrace" in "".join(one for one in result["assumptions"] if "attention:" in one)
    assert result["range_bytes"][0] < real["peak_device_bytes"] < result["peak_device_bytes"]
