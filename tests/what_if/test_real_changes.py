"""--amp, --optimizer and --accumulate in a command, against the same program edited by hand."""

import pytest

from harness import (
    KIB,
    PROGRAMS,
    PYTHON,
    assumption_names,
    info,
    peaks,
    simulate,
    sweep,
    trace_command,
)


def traced(folder, flags, arguments, **options):
    command = [PYTHON, PROGRAMS / "edited_by_hand.py", *arguments.split()]
    return trace_command(folder, flags, *command, **options)


def assert_same_peaks(made, by_hand):
    """But for a GradScaler's scalars."""
    assert peaks(made)[0] == pytest.approx(peaks(by_hand)[0], abs=4 * KIB)
    assert peaks(made)[1] == peaks(by_hand)[1]


@pytest.mark.parametrize(
    ("flags", "own", "edited"),
    [
        (
            "--amp fp16 --optimizer adamw:fused",
            "--validate --compile",
            "--validate --compile --autocast float16 --make fused",
        ),
        ("--amp off --optimizer adamw", "--autocast float16 --make fused", "--make AdamW"),
        (
            "--amp bf16 --optimizer adamw:in-backward",
            "-b 8 --autocast float16",
            "-b 8 --autocast bfloat16 --make in-hooks",
        ),
    ],
)
def test_a_flag_does_what_the_edit_does(tmp_path, flags, own, edited):
    made = info(traced(tmp_path, flags, own).trace)
    assert made["steps"] == 3
    assert_same_peaks(made, info(traced(tmp_path, "", edited).trace))


def test_a_batch_in_parts(tmp_path):
    """The sequences are as long as the whole batch, and must not be taken for it."""
    made = sweep(traced(tmp_path, "--bs 8 --accumulate 4", "-b {bs}").trace, "--bs", "8,2048")
    by_hand = sweep(traced(tmp_path, "--bs 2", "-b {bs} --parts 4").trace, "--bs", "2,512")
    assert peaks(made[0]) == peaks(by_hand[0])
    for one, other in zip(made, by_hand, strict=True):
        assert one["peak_allocated_bytes"] == other["peak_allocated_bytes"]
        assert one["samples_per_second"] == pytest.approx(other["samples_per_second"], rel=0.01)


@pytest.mark.parametrize(
    ("flags", "own", "cause"),
    [
        ("--bs 8 --accumulate 2", "-b {bs} --validate", "the program validates"),
        ("--optimizer sgd", "--make in-hooks", "step within the backward pass"),
        ("--optimizer sgd:in-backward", "--parts 2", "adds up several gradients"),
        ("--amp bf16", "--batches 0", "calls no module"),
    ],
)
def test_what_would_not_be_the_edit_is_refused(tmp_path, flags, own, cause):
    said = traced(tmp_path, flags, own, expect=2).result.stderr.splitlines()[-1]
    assert cause in said
    assert "edit the program" in said
    assert not list(tmp_path.glob("*.vtrace"))


def test_a_refused_change_is_predicted_and_not_proposed_again(tmp_path):
    trace = traced(tmp_path, "--bs 512", "-b {bs} --batches 5").trace
    result = simulate(trace, "--accumulate", 4, "--retrace")
    assert peaks(result) == peaks(simulate(trace, "--accumulate", 4))
    assert "accumulate" in assumption_names(result)
    assert any("not-verified" in one and "ended after 5" in one for one in result["assumptions"])
    assert not any("--retrace" in one for one in result["assumptions"])


def test_retrace_settles_the_doubt_that_proposed_it(script):
    program = script("""
        import sys
        from contextlib import nullcontext

        model = nn.LSTM(256, 256, batch_first=True).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(4):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16) if sys.argv[1:] else nullcontext():
                loss = model(torch.empty(64, 128, 256).cuda())[0].exp().sum()
            loss.backward()
            optimizer.step()
    """)
    program.run("--bs", 64)
    assert "amp-rnn" in assumption_names(simulate(program.trace, "--amp", "bf16"))
    made = simulate(program.trace, "--amp", "bf16", "--retrace")
    assert not any("--retrace" in one for one in made["assumptions"])
    program.run("--bs", 64, arguments=["edited"])
    assert peaks(made) == peaks(simulate(program.trace))
