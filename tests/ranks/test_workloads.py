"""--tp and --pp of hf: workloads."""

import pytest
from rank_harness import kind_of

from harness import answer, simulate

# llama-tiny's table, and one layer without its norms.
TABLE, LAYER = 32000 * 256, 4 * 256 * 256 + 3 * 256 * 688


def parameters_of(trace):
    categories = answer("explain", trace, expect=(0, 1))["categories"]
    return categories["parameters"] / 4


def test_tensor_parallelism_divides_the_weights(traces):
    trace = traces("hf:llama-tiny", 2, "--tp", 4)
    assert parameters_of(trace) == pytest.approx((2 * TABLE + 4 * LAYER) / 4, rel=0.03)
    result = simulate(trace)
    assert result["tokens_per_second"] * result["step_ms"] / 1000 == pytest.approx(2 * 1024)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_each_kind_of_stage_is_traced(traces, parallel):
    flags = ("--tp", 2, "--pp", 4, "--world", 16, "--parallel", parallel)
    result = simulate(traces("hf:llama-tiny", 2, *flags))
    assert [one["ranks"] for one in result["ranks"]] == [
        [0, 1, 2, 3],
        list(range(4, 12)),
        [12, 13, 14, 15],
    ]
    assert result["rank"] == 12
    # Two replicas, each with four micro-batches.
    assert result["samples_per_second"] * result["step_ms"] / 1000 == pytest.approx(2 * 4 * 2)
    # The stage that was not run needs no more than the one that stands for it.
    third = simulate(traces("hf:llama-tiny", 2, *flags, "--rank", 9))
    assert third["peak_allocated_bytes"] < kind_of(result, 9)["peak_allocated_bytes"]


def test_the_bubble_shrinks_with_more_micro_batches(traces):
    def share(count):
        result = simulate(traces("hf:llama2-7b", count, "--pp", 8, "--accumulate", count))
        return result["time"]["bubble_ms"] / result["step_ms"]

    # For equal stages it is (stages - 1) / (micro-batches + stages - 1).
    assert share(8) == pytest.approx(7 / 15, rel=0.15)
    assert share(32) == pytest.approx(7 / 39, rel=0.15)
