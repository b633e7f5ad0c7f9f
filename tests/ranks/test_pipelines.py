"""The stages of a pipeline are run together, and the verdict is the fullest one's."""

import pytest
from rank_harness import PROGRAMS, doubt, job, kind_of

from harness import ACTIVATED, GIB, MIB, files_in, peaks, run, simulate, trace_command

ROWS = 12345  # which only the first stage of by_hand.py knows


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    return job(tmp_path_factory.mktemp("stages"), "--world 8 --once", "by_hand.py 2 pairs posted")


def test_a_stage_gets_the_shapes_that_its_neighbour_sent(by_hand):
    result = simulate(by_hand.trace)
    # Before and after the activation, and one gradient.
    assert result["peak_allocated_bytes"] == pytest.approx(3 * ROWS * 16384 * 4, rel=0.08)
    assert (result["rank"], kind_of(result, 4)["ranks"]) == (4, [4, 5])
    assert sorted(rank for kind in result["ranks"] for rank in kind["ranks"]) == list(range(8))
    assert "ranks 0, 2, 4, 6 are run together" in by_hand.result.stderr


def test_the_verdict_is_the_fullest_ranks_and_names_it(by_hand):
    result = simulate(by_hand.trace, "--gpu", "t4", "--memory", "2GiB")
    assert (result["verdict"], kind_of(result, 0)["verdict"]) == ("oom", "fits")
    text = run("simulate", by_hand.trace, "--gpu", "t4", "--memory", "2GiB", expect=1).stdout
    assert "The fullest GPU is that of rank 4, of 8." in text
    assert simulate(by_hand.trace, "--gpu", "t4")["verdict"] == "fits"


@pytest.mark.parametrize(("memory", "fits"), [("2GiB", False), ("6GiB", True)])
def test_verifying_runs_every_stage(by_hand, memory, fits):
    result = simulate(by_hand.trace, "--gpu", "t4", "--memory", memory, "--verify")
    assert (result["verified"]["fits"], result["fits"]) == (fits, fits)


def test_a_change_is_made_on_every_stage(by_hand):
    before, after = (simulate(by_hand.trace, *flags) for flags in ([], ["--optimizer", "sgd"]))
    for rank in (0, 4, 6):
        saved = [kind_of(one, rank)["peak_allocated_bytes"] for one in (before, after)]
        assert saved[0] - saved[1] >= 2 * 2 * 256 * 4096 * 4


def test_one_rank_alone_is_as_it_was_among_the_others(by_hand, tmp_path):
    alone = job(tmp_path, "--world 8 --once --rank 4", "by_hand.py 2 pairs posted")
    result = simulate(alone.trace)
    assert peaks(result) == peaks(simulate(by_hand.trace))
    assert [one["ranks"] for one in result["ranks"]] == [[4]]
    assert result["verdict"] == "close"


def test_a_stage_that_fails_rules_out_fits(tmp_path):
    traced = job(tmp_path, "--world 2 --once", "by_hand.py 0 crash")
    assert "rank 1 could not be traced (AssertionError: the last stage" in traced.result.stderr
    result = simulate(traced.trace)
    assert (result["verdict"], doubt(result, "ranks")["more_bytes"]) == ("close", None)


@pytest.mark.parametrize("schedule", ["1f1b", "interleaved"])
def test_pytorchs_schedules_have_the_logits_on_the_last_stage(schedule, tmp_path):
    trace = job(tmp_path, "--world 4 --once", f"scheduled.py {schedule} 2").trace
    result = simulate(trace, "--gpu", "t4", "--memory", "6GiB")
    assert (result["verdict"], result["rank"]) == ("oom", 3)
    assert kind_of(result, 0)["verdict"] == "fits"
    # Eight micro-batches of two samples, whatever the number of GPUs.
    timed = simulate(trace)
    assert timed["tokens_per_second"] * timed["step_ms"] / 1000 == pytest.approx(8 * 2 * 1024)
    assert timed["samples_per_second"] * 1024 == pytest.approx(timed["tokens_per_second"])
    assert 0 < timed["time"]["bubble_ms"] < timed["step_ms"] / 2


def test_another_batch_size_follows_each_stages_laws(tmp_path):
    small = job(tmp_path, "--world 2 --bs 2", "scheduled.py 1f1b {bs}").trace
    predicted, made = (simulate(small, "--bs", 5, *flags) for flags in ([], ["--retrace"]))
    for rank in (0, 1):
        assert kind_of(predicted, rank)["peak_allocated_bytes"] == pytest.approx(
            kind_of(made, rank)["peak_allocated_bytes"], rel=0.01
        )
    assert made["peak_allocated_bytes"] > 10 * GIB


def test_stages_that_never_choose_a_device_are_each_shown_one(tmp_path):
    """The files that any of them writes are held back, too."""
    source = (PROGRAMS / "common.py").read_text().replace('int(os.environ["LOCAL_RANK"])', "0")
    (tmp_path / "common.py").write_text(source + 'open(f"log{RANK}", "w").close()\n')
    (tmp_path / "stages.py").write_text((PROGRAMS / "by_hand.py").read_text())
    before = files_in(tmp_path)
    command = ["torchrun", "--nproc-per-node", 2, "stages.py", 1]
    result = simulate(trace_command(tmp_path, "--once", *command, env=ACTIVATED).trace)
    assert result["rank"] == 1
    assert result["peak_allocated_bytes"] > 2000 * MIB
    assert files_in(tmp_path) == before
    assert [one.name for one in tmp_path.glob("*.vtrace*")] == ["out.vtrace"]
