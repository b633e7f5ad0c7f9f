"""The time of a what-if, or of another batch size, against that of a trace of the real change."""

import pytest

from harness import SAMPLE, assumption_names, info, refusal, simulate
from what_if_errors import traced_with

RESNET, GPT2 = "torchvision:resnet50", "hf:gpt2"


def kernel_ms(result):
    return result["time"]["compute_ms"] + result["time"]["memory_ms"]


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (RESNET, "--amp fp16"),
        (GPT2, "--amp fp16"),
        (RESNET, "--checkpoint every:1"),
        (RESNET, "--accumulate 2"),
        (RESNET, "--cuda-graphs whole"),
        (GPT2, "--optimizer adam:single"),
        (GPT2, "--optimizer sgd-momentum:fused"),
    ],
)
def test_a_what_if(traces, model, change):
    predicted = simulate(traced_with(traces, model, "--amp off"), *change.split())
    real = simulate(traced_with(traces, model, f"--amp off {change}"))
    assert kernel_ms(predicted) == pytest.approx(kernel_ms(real), rel=0.05)
    assert predicted["samples_per_second"] == pytest.approx(real["samples_per_second"], rel=0.1)


@pytest.mark.parametrize("model", [RESNET, GPT2])
def test_another_batch(traces, model):
    predicted = simulate(traced_with(traces, model, "--amp off"), "--bs", 8)
    real = simulate(traced_with(traces, model, "--amp off", batch=8))
    assert predicted["step_ms"] == pytest.approx(real["step_ms"], rel=0.01)


@pytest.mark.parametrize("change", ["--parallel ddp --world 4", "--parallel fsdp --world 8"])
@pytest.mark.parametrize("link", ["1GB/s", "300GB/s"])
def test_collectives(traces, change, link):
    predicted = simulate(traced_with(traces, GPT2, "--amp off"), *change.split(), "--link", link)
    real = simulate(traced_with(traces, GPT2, f"--amp off {change}"), "--link", link)
    assert predicted["time"]["collectives_ms"] == pytest.approx(
        real["time"]["collectives_ms"], rel=0.05
    )
    assert predicted["samples_per_second"] == pytest.approx(real["samples_per_second"], rel=0.1)


def test_a_ring_sends_each_gradient_twice_less_a_ranks_own_part():
    ddp = (SAMPLE, "--parallel", "ddp", "--world", 4)
    alone, fast, slow = simulate(SAMPLE), simulate(*ddp), simulate(*ddp, "--link", "8Gbit/s")
    sent = 2 * 3 / 4 * 4 * info(SAMPLE)["parameters"]
    assert slow["time"]["collectives_ms"] == pytest.approx(sent / 1e6, rel=0.01)
    assert slow["bound"] == "communication"
    assert sent / 1e6 < slow["step_ms"] < sent / 1e6 + alone["step_ms"]
    assert fast["samples_per_second"] == pytest.approx(4 * alone["samples_per_second"], rel=0.05)
    assert "link" in assumption_names(fast) - assumption_names(alone)


def test_data_parallel_shares_out_the_batch(traces):
    trace = traced_with(traces, RESNET, "--amp off")
    alone = simulate(trace, "--bs", 1024)["step_ms"]
    flags = (trace, "--bs", 1024, "--parallel", "dp", "--world", 4)
    assert alone / 4 < simulate(*flags)["step_ms"] < alone / 3
    assert simulate(*flags, "--link", "1GB/s")["step_ms"] > alone / 4 + 200


@pytest.mark.parametrize("rate", ["25", "fast", "0GB/s", "-1GB/s", "1e99GB/s", ""])
def test_a_link_needs_a_rate(rate):
    assert "--link" in refusal("simulate", SAMPLE, f"--link={rate} ")


@pytest.mark.parametrize("parts", [3, 8, 64])
def test_every_part_is_timed_however_many_there_are(parts):
    one = simulate(SAMPLE, "--bs", 16)
    many = simulate(SAMPLE, "--bs", 16 * parts, "--accumulate", parts)
    assert kernel_ms(many) == pytest.approx(parts * kernel_ms(one), rel=0.06)
    assert many["time"]["input_copy_ms"] == pytest.approx(
        parts * one["time"]["input_copy_ms"], rel=0.02
    )
    assert many["samples_per_second"] == pytest.approx(one["samples_per_second"], rel=0.1)


def test_communication_is_what_the_links_add():
    ddp = (SAMPLE, "--world", 2, "--link")
    slow, instant = simulate(*ddp, "100Gbit/s"), simulate(*ddp, "100TB/s")
    added = slow["step_ms"] - instant["step_ms"]
    assert slow["time"]["communication_ms"] == pytest.approx(added, abs=0.01)
