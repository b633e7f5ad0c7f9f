"""Verdicts from a trace with default flags, at other sizes and on other cards.

What is right comes from PyTorch's own allocator on the virtual device: a run of that very job.
"""

import os
import re
from pathlib import Path

import pytest

import verdicts
from harness import (
    GIB,
    MIB,
    PYTHON,
    SESSION_SERVERS,
    answer,
    assumption_names,
    info,
    refusal,
    run,
    simulate,
)

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture
def trace(tmp_path):
    def make(flags, command, expect=0):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.vtrace"
        name, *arguments = command.split()
        words = [*flags.split(), "--", PYTHON, PROGRAMS / f"{name}.py", *arguments]
        run("trace", "run", "-o", path, *words, whole=True, expect=expect)
        return path

    return make


SCALING = {
    "triplet": 2048,
    "pdist": 65536,
    "triu": 4096,
    "repeat": 4096,
    "graph": 11000,
    "cdist": 4096,
}


@pytest.mark.parametrize("kind", SCALING)
def test_measured_laws_give_the_peak_of_a_fresh_run(trace, kind):
    command = f"batch_scaling {kind} {{bs}}"
    path = trace("--bs 64", command)
    assert simulate(path, "--gpu", "t4", "--bs", SCALING[kind])["verdict"] == "oom"
    fresh = info(trace("--bs 600 --once", command))["peak_allocated_bytes"]
    assert simulate(path, "--bs", 600)["peak_allocated_bytes"] == pytest.approx(fresh, rel=0.01)


@pytest.mark.parametrize("kind", ["triplet", "pdist", "triu"])
def test_without_laws_uncertain_growth_is_a_doubt(trace, kind):
    path = trace("--bs 64", f"batch_scaling {kind} 64")
    assert simulate(path, "--gpu", "t4", "--bs", SCALING[kind])["verdict"] != "fits"


def test_a_pile_over_a_data_set_does_not_follow_the_batch(trace):
    result = simulate(trace("--bs 8", "kept_over_dataset {bs}"), "--gpu", "t4", "--bs", 1)
    assert result["verdict"] == "oom"
    assert result["peak_allocated_bytes"] == pytest.approx(2 * 400 * 512 * 32000 * 4, rel=0.03)


def test_a_named_size_is_answered_from_the_file(script):
    program = script("""
        import sys
        batch, length = map(int, sys.argv[1:])
        model = nn.Linear(256, 256).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            rows = model(torch.empty(batch, length, 256, device="cuda"))
            ((rows @ rows.mT).softmax(-1) @ rows).sum().backward()
            optimizer.step()
        """)
    program.run("--bs", 4, "--scale", "seq=128", arguments=["{bs}", "{seq}"], whole=True)
    asked = [program.trace, "--gpu", "t4", "--bs", 6, "--scale", "seq=5000"]
    predicted, fresh = simulate(*asked), simulate(*asked, "--retrace")
    assert predicted["peak_allocated_bytes"] == pytest.approx(
        fresh["peak_allocated_bytes"], rel=0.005
    )
    limits = simulate(program.trace, "--gpu", "t4", "--max", "seq", "--verify")
    assert limits["verified"]["fits"]
    assert 0.95 * limits["max"]["largest"] <= limits["max"]["safe"] <= limits["max"]["largest"]
    beyond = f"seq={round(limits['max']['largest'] * 1.03)}"
    assert not simulate(program.trace, "--gpu", "t4", "--scale", beyond, "--verify")["verified"][
        "fits"
    ]
    assert "no laws for width" in refusal("simulate", program.trace, "--max", "width")


@pytest.mark.parametrize(
    ("kind", "traced_on", "gpu"),
    [("half", "a100-40gb", "t4"), ("float", "2080ti", "3060"), ("short", "h100", "3060")],
)
def test_another_cards_attention_is_measured(trace, kind, traced_on, gpu):
    result = simulate(trace(f"--gpu {traced_on}", f"attention_by_card {kind}"), "--gpu", gpu)
    fresh = info(trace(f"--gpu {gpu} --once", f"attention_by_card {kind}"))
    assert result["verdict"] != "fits"
    assert result["peak_allocated_bytes"] == pytest.approx(fresh["peak_allocated_bytes"], rel=0.05)


@pytest.mark.parametrize("flags", ["", "--once"])
def test_a_card_that_cannot_run_the_job_never_fits(trace, flags):
    path = trace(f"--gpu h100 {flags}", "fp8_on_ampere")
    result = simulate(path, "--gpu", "a100-80gb")
    assert result["verdict"] != "fits"
    assert "cannot-run" in assumption_names(result)
    assert simulate(path, "--gpu", "h200")["verdict"] == "fits"


@pytest.mark.parametrize("kind", ["curriculum", "unfreeze", "by_card", "tail"])
def test_the_safe_batch_really_runs(trace, kind):
    command = f"later_steps {kind} {{bs}}"
    safe = simulate(trace("--bs 16", command), "--gpu", "t4", "--max-batch")["safe_batch"]
    assert safe > 0
    trace(f"--bs {safe} --gpu t4 --enforce --steps all", command)


@pytest.mark.parametrize(
    ("flags", "command", "gpu"),
    [
        ("--bs 100000", "graphs_after_warmup", "2080ti"),
        ("--bs 40", "multiscale_late", "2070super"),
        ("--bs 8", "later_steps gather {bs}", "t4"),
    ],
)
def test_what_comes_after_three_steps_counts(trace, flags, command, gpu):
    assert simulate(trace(flags, command), "--gpu", gpu)["verdict"] == "oom"


@pytest.mark.parametrize(
    ("command", "traced", "asked"),
    [
        ("guessed_branch", 8, 8),
        ("guessed_values router {bs}", 8192, 1_000_000),
        ("guessed_values branch {bs}", 8192, 1_000_000),
    ],
)
def test_the_other_side_of_a_guess_bounds_its_doubt(trace, command, traced, asked):
    result = simulate(trace(f"--bs {traced}", command), "--gpu", "t4", "--bs", asked)
    (doubt,) = (one for one in result["doubts"] if one["id"] == "guesses")
    assert result["verdict"] != "fits"
    assert doubt["more_bytes"] > GIB


def test_a_size_that_changed_nothing_is_not_carried_far(script):
    program = script("""
        import sys
        model = nn.Linear(16, 4096).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            rows = torch.empty(int(sys.argv[1]), 16, device="cuda")
            model(nn.functional.pad(rows, (0, 0, 0, -len(rows) % 1024))).relu().sum().backward()
            optimizer.step()
        """)
    program.run("--scale", "seq=128", arguments=["{seq}"], whole=True)
    assert simulate(program.trace, "--scale", "seq=256")["verdict"] == "fits"
    assert simulate(program.trace, "--scale", "seq=4096")["verdict"] == "close"


def test_a_logged_loss_is_no_doubt(script):
    program = script("""
        model = nn.Linear(1024, 1024).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(4):
            loss = model(torch.empty(4096, 1024, device="cuda")).sum()
            loss.backward()
            optimizer.step()
            print(loss.item())
        """)
    program.run(whole=True)
    (doubt,) = (one for one in simulate(program.trace)["doubts"] if one["id"] == "guesses")
    assert doubt["more_bytes"] == doubt["less_bytes"] == 0


@pytest.mark.parametrize("how", ["thread", "release", "async"])
def test_memory_outside_the_allocator_counts(trace, how):
    assert simulate(trace("--gpu t4", f"outside_memory {how}"))["verdict"] == "oom"


def test_each_plan_of_cufft_counts(trace):
    result = simulate(trace("--steps all --once", "fft_plans"), "--gpu", "t4")
    assert result["peak_device_bytes"] - result["peak_reserved_bytes"] > 1100 * MIB


def test_a_card_is_judged_with_ecc_unless_it_is_named_without(script):
    program = script("""
        held = torch.empty(int(44.6 * 2**30), dtype=torch.uint8, device="cuda")
        nn.Linear(8, 8).cuda()(torch.ones(4, 8, device="cuda"))
        """)
    program.run()
    assert simulate(program.trace, "--gpu", "a6000")["verdict"] != "fits"
    assert simulate(program.trace, "--gpu", "a6000-no-ecc")["verdict"] == "fits"


@pytest.mark.parametrize("flags", ["--accumulate 4", "--parallel fsdp --world 8"])
def test_what_ifs_together_invent_no_leak(trace, flags):
    path = trace("--bs 64 --steps 3 --once", "invented_leak {bs} 8")
    assert simulate(path, "--gpu", "h100", "--amp", "fp16", *flags.split())["verdict"] == "fits"


def test_the_safe_batch_of_a_steady_job_is_near_its_largest(trace):
    result = simulate(trace("--bs 64", "invented_leak {bs} 8"), "--gpu", "t4", "--max-batch")
    assert result["safe_batch"] >= 0.95 * result["max_batch"]


def test_a_cost_of_labels_by_candidates_is_quadratic(trace):
    path = trace("--bs 1 --once", "ota_law_linear 20")
    findings = answer("explain", path, "--gpu", "2080ti")["findings"]
    (text,) = (one["text"] for one in findings if one["id"] == "data-dependent")
    assert "quadratic" in text
    failing = int(re.search(r"fails at about (\d+)", text)[1])
    card = "--bs 1 --gpu 2080ti --enforce"
    trace(card, f"ota_law_linear {round(failing / 1.2)}")
    trace(card, f"ota_law_linear {round(failing * 1.25)}", expect=3)


@pytest.mark.parametrize(
    "name", ["teacher_after_burn_in", "worst_crowded_image", "named_image_size"]
)
def test_a_sample_of_the_corpus(name, tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts, "TRUTHS", tmp_path)
    monkeypatch.setenv("VRAMCAST_SERVERS", os.environ[SESSION_SERVERS])
    judged = verdicts.judge(verdicts.CORPUS / "design" / f"{name}.py", ["t4"])
    assert not [one for one in judged if one.is_wrong or (one.is_far and one.verdict == "close")]
    assert {one.truth for one in judged} == {"program-ended", "out-of-memory"}
