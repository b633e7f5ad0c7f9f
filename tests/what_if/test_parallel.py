"""--parallel, against traces of DistributedDataParallel, DataParallel and fully_shard."""

import pytest

from harness import SAMPLE, assumption_names, peaks, refusal, simulate
from what_if_errors import check, traced_with


@pytest.mark.parametrize("amp", ["off", "fp16"])
def test_ddp(traces, full, amp):
    check(traces, full, f"--amp {amp}", "--parallel ddp --world 4")


@pytest.mark.parametrize("flags", ["--parallel dp --world 4", "--parallel fsdp --world 8"])
def test_data_parallel_and_fsdp(traces, full, flags):
    check(traces, full, "--amp off", flags)


@pytest.mark.parametrize("kind", ["dp", "fsdp"])
def test_around_checkpoints(traces, full, kind):
    flags = f"--parallel {kind} --world 2 --checkpoint every:2"
    check(traces, full, "--amp fp16", flags)


def test_each_device_of_data_parallel(traces):
    model, flags = "torchvision:resnet50", "--parallel dp --world 4"
    predicted = simulate(traced_with(traces, model, "--amp off"), *flags.split())["devices"]
    real = simulate(traced_with(traces, model, f"--amp off {flags}"))["devices"]
    ours, theirs = ([one["peak_allocated_bytes"] for one in all_] for all_ in (predicted, real))
    assert ours == pytest.approx(theirs, rel=0.03)
    assert ours[0] > max(ours[1:])


def test_communication_takes_memory_outside_the_allocator():
    result = simulate(SAMPLE, "--world", 8)
    assert {"ddp", "nccl"} <= assumption_names(result)
    assert result["peak_device_bytes"] > result["peak_reserved_bytes"] + result["context_bytes"]


def test_a_trace_that_is_distributed_already(traces):
    traced = traced_with(traces, "hf:llama-tiny", "--amp off --parallel ddp --world 4")
    assert peaks(simulate(traced, "--world", 64)) == peaks(simulate(traced))
    assert "already distributed" in refusal("simulate", traced, "--parallel", "fsdp", "--world", 4)


def test_the_number_of_gpus_is_needed():
    assert "--world" in refusal("simulate", SAMPLE, "--parallel", "ddp")
    assert "16" in refusal("simulate", SAMPLE, "--parallel", "dp", "--world", 17)
