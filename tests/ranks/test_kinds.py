"""Ranks that run one program, and yet need different amounts."""

import pytest
from rank_harness import doubt, job, kind_of

from harness import GIB, MIB, answer, peaks, refusal, simulate, sweep


@pytest.mark.parametrize(
    ("case", "fullest", "extra"),
    [
        ("middle", [5], 1),
        ("remainder", [7], 1),
        ("first", [0], 1),
        ("told", range(1, 8), 1),
        ("by-rank", [3], 2.25),
    ],
)
def test_the_fullest_kind_is_found(case, fullest, extra, tmp_path):
    result = simulate(job(tmp_path, "--world 8", f"uneven.py {case}").trace)
    assert set(fullest) <= set(kind_of(result, result["rank"])["ranks"])
    assert result["rank"] == fullest[0]
    assert result["peak_allocated_bytes"] == pytest.approx(extra * GIB, abs=64 * MIB)


@pytest.mark.parametrize("way", ["max", "list", "tensor", "gloo", "object"])
def test_ranks_that_agree_on_a_size_all_have_it(way, tmp_path):
    result = simulate(job(tmp_path, "--world 3", f"uneven.py agreed-by-{way}").trace)
    peaks_by_rank = [kind_of(result, one)["peak_allocated_bytes"] for one in range(3)]
    assert peaks_by_rank == pytest.approx([2 * GIB, GIB, GIB], abs=64 * MIB)


@pytest.mark.parametrize(
    ("flags", "case", "peak", "verdict"),
    [
        ("", "turned", 1, "fits"),
        ("", "wrapped", 1, "fits"),
        ("--keep cache.txt", "cached", 1, "close"),
        ("", "pickled", 0, "fits"),
    ],
)
def test_a_second_run_loses_nothing_of_the_first(flags, case, peak, verdict, tmp_path):
    result = simulate(job(tmp_path, f"--world 2 {flags}", f"uneven.py {case}").trace)
    assert result["peak_allocated_bytes"] == pytest.approx(peak * GIB, abs=64 * MIB)
    assert result["verdict"] == verdict


@pytest.mark.parametrize("case", ["agreed-by-max", "on-small-cards"])
def test_they_agree_when_they_are_run_again(case, tmp_path):
    trace = job(tmp_path, "--world 3", f"uneven.py {case}").trace
    result = simulate(trace, "--gpu", "t4", "--retrace")
    assert result["peak_allocated_bytes"] == pytest.approx(2 * GIB, abs=64 * MIB)


def test_a_lead_that_is_run_again_writes_only_once(tmp_path):
    job(tmp_path, "--world 2 --keep runs.txt", "uneven.py counted")
    assert (tmp_path / "runs.txt").read_text() == "once"


def test_what_every_rank_puts_on_the_first_gpu_counts_there(tmp_path):
    trace = job(tmp_path, "--world 8", "uneven.py checkpoint").trace
    result = simulate(trace, "--gpu", "t4")
    assert (result["verdict"], result["rank"], kind_of(result, 1)["verdict"]) == ("oom", 0, "fits")
    assert result["peak_device_bytes"] > 8 * 2 * GIB
    finding = answer("explain", trace, "--gpu", "t4", expect=(0, 1))["findings"][0]
    assert finding["id"] == "first-gpu"
    assert "uneven.py" in finding["source"]
    assert simulate(trace, "--gpu", "t4", "--verify")["verified"]["fits"] is False


def test_fewer_machines_have_more_ranks_on_the_first_gpu(tmp_path):
    apart = job(tmp_path, "--world 4 --nodes 2", "uneven.py checkpoint").trace
    replayed = simulate(apart, "--nodes", 1)["peak_device_bytes"]
    together = job(tmp_path, "--world 4", "uneven.py checkpoint").trace
    assert replayed == pytest.approx(simulate(together)["peak_device_bytes"], abs=8 * MIB)


def test_a_rank_reads_what_the_first_prepared(tmp_path):
    result = simulate(job(tmp_path, "--world 3", "uneven.py prepared").trace)
    assert (result["verdict"], result["rank"]) == ("fits", 2)
    assert not list(tmp_path.rglob("prepared"))


def test_a_loss_that_is_sent_for_the_log_makes_no_pipeline(tmp_path):
    result = simulate(job(tmp_path, "--world 3 --bs 64", "uneven.py logged").trace)
    assert result["samples_per_second"] * result["step_ms"] / 1000 == pytest.approx(3 * 64)


def test_ranks_are_run_though_the_group_ends_before_any_step(tmp_path):
    assert simulate(job(tmp_path, "--world 2", "uneven.py no-step").trace)["rank"] == 1


def test_a_rank_that_cannot_be_traced_is_named(tmp_path):
    traced = job(tmp_path, "--world 4", "uneven.py fails")
    assert "only the first rank has that file" in traced.result.stderr
    result = simulate(traced.trace)
    assert result["verdict"] == "close"
    assert "rank 1 could not be traced" in doubt(result, "ranks")["text"]


def test_a_global_batch_is_shared_out_anew_for_another_world(tmp_path):
    trace = job(tmp_path, "--world 4 --global-batch 65536 --once", "uneven.py even {bs}").trace
    assert "--retrace" in refusal("simulate", trace, "--world", 8)
    four, eight = sweep(trace, "--world", "4,8", "--retrace")
    assert (four["world"], eight["world"]) == (4, 8)
    # The input and the output of 8,192 rows fewer.
    assert peaks(four)[0] - peaks(eight)[0] == pytest.approx(2 * 8192 * 4096, rel=0.3)
    for one in (four, eight):
        assert one["samples_per_second"] * one["step_ms"] / 1000 == pytest.approx(65536)


@pytest.mark.parametrize(
    ("case", "samples"),
    [("tensor", 4), ("hsdp", 16), ("ring", 16), ("graph", 16)],
)
def test_ranks_of_a_mesh_are_alike(case, samples, tmp_path):
    result = simulate(job(tmp_path, "--gpu h100 --world 8 --bs 2", f"meshes.py {case}").trace)
    assert [one["ranks"] for one in result["ranks"]] == [list(range(8))]
    assert result["verdict"] == "fits"
    assert result["time"]["collectives_ms"] > 0
    assert result["samples_per_second"] * result["step_ms"] / 1000 == pytest.approx(samples)


def test_ranks_of_a_causal_context_differ_by_their_place(tmp_path):
    result = simulate(job(tmp_path, "--gpu h100 --world 8", "meshes.py context").trace)
    assert [kind_of(result, rank)["ranks"] for rank in (0, 3)] == [[0, 4], [3, 7]]
    assert result["verdict"] == "fits"


@pytest.mark.parametrize("how", ["exchanged", "gathered"])
def test_the_range_allows_for_a_busier_expert_and_the_load_can_be_stated(how, tmp_path):
    even = simulate(job(tmp_path, "--gpu h100 --world 8", f"experts.py {how}").trace)
    busy = job(tmp_path, "--gpu h100 --world 8 --once --expert-load 2", f"experts.py {how}")
    assert int(busy.result.stdout.split()[1]) == pytest.approx(2 * 2 * 32768, abs=8)
    stated = simulate(busy.trace)
    assert doubt(stated, "expert-load")["more_bytes"] == 0
    assert doubt(even, "expert-load")["more_bytes"] == pytest.approx(
        peaks(stated)[0] - peaks(even)[0], rel=0.05
    )


def test_counts_that_pass_through_python_are_allowed_for_too(tmp_path):
    def traced(how):
        return simulate(job(tmp_path, "--gpu h100 --world 2", f"experts.py {how}").trace)

    more = doubt(traced("as-numbers"), "expert-load")["more_bytes"]
    assert more >= doubt(traced("exchanged"), "expert-load")["more_bytes"] * 0.9 > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("hf:llama-tiny --bs 1 --world 4 --rank 4", "there is no --rank 4 among 4"),
        ("hf:llama-tiny --bs 1 --world 6 --tp 4", "multiple of --tp times --pp"),
        ("hf:llama-tiny --bs 1 --tp 3", "does not divide the 4 key-value heads"),
        ("hf:llama-tiny --bs 1 --pp 5", "more than the 4 layers"),
        ("hf:llama-tiny --bs 1 --world 2 --nodes 3", "--nodes 3 is more than"),
        ("hf:llama-tiny --global-batch 6 --world 4", "multiple of 4"),
        ("hf:llama-tiny --global-batch 4 --bs 4", "not both"),
        ("hf:llama-tiny --bs 1 --expert-load 0.5", "a number from 1"),
        ("hf:llama-tiny --bs 1 --network fast", "--network takes a rate"),
        ("yolov3 --bs 1 --pp 2", "for hf: workloads"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(flags, cause, tmp_path):
    assert cause in refusal("trace", "run", *flags.split(), cwd=tmp_path)
    assert not list(tmp_path.iterdir())
