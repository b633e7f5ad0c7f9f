"""The choice among set-ups, held against runs of the options and of their rivals."""

import json
import signal
import subprocess
import time

import pytest

from harness import BIN, environment, run, simulate
from searching import dense, run_option, runs_whole, search

SMALL = "--gpu t4 --memory 2GiB"


def test_the_choice_is_the_best_of_every_configuration(tmp_path):
    prices = {"t4": 0.4, "a10": 0.9}
    found = search("--price t4=0.4,a10=0.9 --memory 2GiB --bs 2,32,256 --no-remedies", dense())
    costs = {}
    for gpu, price in prices.items():
        for batch in (2, 32, 256):
            flags = ["--gpu", gpu, "--memory", "2GiB", "--bs", batch, "--enforce", *dense()]
            path = tmp_path / f"{gpu}-{batch}.vtrace"
            if run("trace", "run", "-o", path, *flags, expect=(0, 3)).returncode == 0:
                costs[gpu, batch] = price / simulate(path)["samples_per_second"]
    best = found["options"][0]
    assert best["confirmed"]
    assert costs[best["gpu"], best["batch"]] <= 1.03 * min(costs.values())
    assert {(one["gpu"], one["batch"]) for one in found["options"]} == set(costs)
    assert {one["batch"] for one in found["rejected"]} == {256}
    assert found["runs"] == 2


@pytest.mark.parametrize("quirks", ["plain", "ddp", "ddp,divides", "accumulates", "validates"])
def test_a_global_batch_is_kept_however_the_program_reads_its_flag(quirks, tmp_path):
    found = search(f"{SMALL} --world 1,2 --global-batch 512 --best time", dense(quirks))
    assert [one["world"] for one in found["options"]] == [2, 1]
    assert found["options"][0]["confirmed"]
    for option in found["options"]:
        assert option["micro_batch"] * option["world"] < 512
        assert not option["changes_results"]
        assert option["samples_per_second"] * option["step_ms"] / 1e3 == pytest.approx(512)
    own = run_option(found["options"][0], tmp_path)
    assert own["samples_per_second"] == pytest.approx(found["options"][0]["samples_per_second"])


def test_what_keeps_the_results_comes_first():
    flags = f"{SMALL} --world 1,8 --global-batch 512 --no-remedies"
    spread, cut = search(flags, dense("norm,ddp"))["options"]
    assert (spread["world"], spread["changes_results"]) == (8, False)
    assert (cut["world"], cut["changes_results"]) == (1, True)
    assert "batch norm" in cut["effects"][0]
    assert len(search(f"{flags} --same-results", dense("norm,ddp"))["options"]) == 1


def test_a_transformer_keeps_its_results_in_parts():
    flags = "--gpu t4 --memory 1GiB --global-batch 64 --amp fp16 --same-results --no-remedies"
    (cut,) = search(flags, ["timm:vit_tiny_patch16_224"])["options"]
    assert cut["micro_batch"] < 64


def test_a_statistic_of_the_batch_is_seen():
    (cut,) = search(f"{SMALL} --global-batch 512 --no-remedies", dense("whitens"))["options"]
    assert "compares samples" in cut["effects"][0]


def test_a_program_that_derives_its_accumulation_is_given_none():
    (one,) = search(f"{SMALL} --world 1,2 --global-batch 512 --no-remedies", dense("derives"))[
        "options"
    ]
    assert (one["world"], one["confirmed"], one["changes"]) == (1, True, [f"--bs {one['batch']}"])
    assert one["samples_per_second"] * one["step_ms"] / 1e3 == pytest.approx(512)


def test_a_loop_that_cuts_its_batch_has_that_many_samples():
    (one,) = search(f"{SMALL} --bs 64", dense("chunks"))["options"]
    assert one["samples_per_second"] * one["step_ms"] / 1e3 == pytest.approx(64)


def test_accumulation_that_no_run_can_make_is_said_to_be_replayed():
    found = search(f"{SMALL} --global-batch 512 --no-remedies", dense("short"))
    assert "it was not run" in found["options"][0]["note"]
    assert found["runs"] <= 5


@pytest.mark.parametrize(("flags", "world"), [("", 2), ("--world 1", 1)])
def test_a_launcher_in_the_command_keeps_or_gets_its_ranks(flags, world, tmp_path):
    command = ["--", BIN / "torchrun", "--nproc-per-node", 2, *dense("ddp")[2:]]
    (one,) = search(f"{SMALL} --bs 8 {flags}", command)["options"]
    assert one["world"] == run_option(one, tmp_path)["world"] == world
    assert f"--nproc-per-node {world}" in one["command"]


def test_a_run_without_validation_does_not_speak_for_one_with_it(tmp_path):
    command = dense("validates,drops")
    found = search(f"{SMALL} --bs 16,48,52,64 --best time --no-remedies", command)
    assert not runs_whole(tmp_path, f"{SMALL} --bs 48", command)
    assert 48 not in [one["batch"] for one in found["options"]]


def test_a_flag_is_tried_with_and_without():
    found = search("--gpu t4 --over flag=--unused,", [*dense(), "{flag}"])
    assert sorted(one["command"].endswith("plain") for one in found["options"]) == [False, True]


def test_a_run_overrules_the_replay(tmp_path):
    found = search(f"{SMALL} --bs 1,2,4,64 --best time --no-remedies", dense("spikes", 128))
    assert not runs_whole(tmp_path, f"{SMALL} --bs 64", dense("spikes", 128))
    assert [(one["batch"], one["confirmed"]) for one in found["rejected"]] == [(64, True)]
    assert (found["options"][0]["batch"], found["options"][0]["confirmed"]) == (4, True)


def test_a_plan_is_found_confirmed_and_written(tmp_path):
    flags = f"{SMALL} --bs 144 --same-results --plan {tmp_path}/found.json"
    best = search(flags, dense())["options"][0]
    assert not runs_whole(tmp_path, f"{SMALL} --bs 144", dense())
    assert best["confirmed"]
    assert json.loads((tmp_path / "found.json").read_text())["runs"] == best["plan"]["runs"]
    assert run_option(best, tmp_path)["fits"]


def test_fsdp_is_chosen_where_the_weights_do_not_fit(tmp_path):
    best = search(f"{SMALL} --world 1,2,4,8 --bs 1 --no-remedies", dense(width=6144))["options"][0]
    assert (best["changes"], best["confirmed"]) == (["--parallel fsdp"], True)
    assert run_option(best, tmp_path)["fits"]
    fewer = f"{SMALL} --bs 1 --parallel fsdp --world {best['world'] // 2}"
    assert not runs_whole(tmp_path, fewer, dense(width=6144))


def test_hours_cost_and_the_options_that_nothing_beats(tmp_path):
    (tmp_path / "gpus.toml").write_text('[[gpu]]\nid = "t4"\nprice = 9\n')
    flags = f"--gpu t4,a10 --world 1,2 --bs 64 --catalogue {tmp_path}/gpus.toml --price a10=1.5"
    options = search(f"{flags} --samples 3.6M", dense())["options"]
    assert [(one["gpu"], one["cost_per_hour"], one["unbeaten"]) for one in options] == [
        ("a10", 1.5, True),
        ("a10", 3, True),
        ("t4", 9, False),
        ("t4", 18, False),
    ]
    for one in options:
        assert one["hours"] == pytest.approx(1000 / one["samples_per_second"])
        assert one["cost"] == pytest.approx(one["hours"] * one["cost_per_hour"])


def test_a_long_list_of_values_is_not_run_in_full():
    widths = range(1024, 5121, 128)
    flags = f"--gpu t4 --bs 8 --over width={','.join(map(str, widths))}"
    found = search(flags, dense(width="{width}"))
    assert found["options"][0]["sizes"] == {"width": 1024}
    assert found["runs"] <= 10 < len(widths)


def test_a_run_that_fails_costs_only_its_option():
    found = search("--gpu t4,l4 --bs 8 --over quirk=fails,fails-on-t4,plain", dense("{quirk}"))
    assert {(one["gpu"], one["sizes"]["quirk"]) for one in found["options"]} == {
        ("l4", "fails-on-t4"),
        ("l4", "plain"),
        ("t4", "plain"),
    }
    assert found["failures"]
    assert all("this one is broken" in one["error"] for one in found["failures"])


def test_an_empty_result_says_what_stands_in_the_way():
    found = search(f"{SMALL} --bs 1", dense(width=16384), expect=1)
    assert found["options"] == []
    told = " ".join(found["obstacles"])
    assert "lacks" in told
    assert "optimizer state" in told
    failing = run("vramcast", "search", *dense("fails"), expect=1).stdout
    assert "this one is broken" in failing


@pytest.mark.parametrize("stop", ["interrupted", "timed_out"])
def test_a_stopped_search_gives_the_best_so_far(stop, tmp_path):
    flags = ["--json", "--over", "quirk=plain,hangs", "--bs", "8"]
    flags += ["--time-limit", "20"] if stop == "timed_out" else []
    command = [BIN / "vramcast", "search", *flags, *map(str, dense("{quirk}"))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(), cwd=tmp_path, **pipes) as process:
        next(line for line in process.stderr if "hangs" in line)
        if stop == "interrupted":
            time.sleep(1)
            process.send_signal(signal.SIGINT)
        found = json.loads(process.communicate(timeout=100)[0])
    assert found[stop]
    assert [one["sizes"]["quirk"] for one in found["options"]] == ["plain"]
    assert found["options"][0]["confirmed"] == (stop == "timed_out")
    assert list(tmp_path.iterdir()) == []


def test_a_workload_is_split_as_it_must_be(tmp_path):
    flags = "--gpu t4 --memory 3GiB --world 2,4 --over tp=1,4 --seq 2048 --bs 2 --no-remedies"
    found = search(flags, ["hf:llama-tiny"])
    assert found["set_ups"] == 3
    assert found["options"][0]["tokens_per_second"] > 0
    assert run_option(found["options"][0], tmp_path)["fits"]
