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


def test_a_part_that_is_kept_in_fp32_stays_so(script):
    program = script("""
        import sys

        body, head = nn.Linear(256, 256).cuda(), nn.Linear(256, 8192).cuda()
        optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()])
        for _ in range(4):
            with torch.autocast("cuda", torch.bfloat16, enabled=len(sys.argv) > 1):
                hidden = body(torch.empty(4096, 256).cuda())
                with torch.autocast("cuda", torch.float32):
                    loss = head(hidden.float()).exp().mean()
            loss.backward()
            optimizer.step()
    """)
    program.run("--amp", "bf16")
    made = info(program.trace)
    program.run(arguments=["edited"])
    assert_same_peaks(made, info(program.trace))


UNSOUND = {
    "--amp bf16": (
        "within a checkpoint",
        "optimizer = torch.optim.SGD(model.parameters())",
        "torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False)",
    ),
    "--optimizer adamw": (
        "updates some parameters itself",
        "optimizer = torch.optim.SGD([model.weight]); "
        "optimizer.rest = torch.optim.Adam([model.bias])",
        "model(batch)",
    ),
    "--freeze tail": (
        "matches nothing",
        "optimizer = torch.optim.SGD(model.parameters())",
        "model(batch)",
    ),
}


@pytest.mark.parametrize("flags", UNSOUND)
def test_a_change_that_would_be_half_made_is_refused(script, flags):
    cause, optimizer, call = UNSOUND[flags]
    program = script(f"""
        import torch.utils.checkpoint

        model, batch = nn.Linear(8, 8).cuda(), torch.ones(4, 8).cuda()
        {optimizer}
        for _ in range(4):
            {call}.sum().backward()
            optimizer.step()
    """)
    assert cause in program.run(*flags.split(), expect=2).stderr


def test_a_part_that_is_tried_first_does_not_take_the_models_flags(script):
    program = script("""
        import sys

        torch.cuda.init()
        model = nn.Sequential(nn.Sequential(nn.Linear(512, 512)), nn.Linear(512, 4096))
        if sys.argv[1:]:
            with torch.no_grad():
                model[0](torch.zeros(1, 512))
        optimizer = torch.optim.Adam(model.cuda().parameters())
        for _ in range(4):
            model(torch.ones(8, 512).cuda()).sum().backward()
            optimizer.step()
    """)
    program.run("--freeze", "1", arguments=["tried"])
    tried = info(program.trace)
    program.run("--freeze", "1")
    assert peaks(tried) == peaks(info(program.trace))


def test_one_part_undoes_the_parts_of_a_trace(tmp_path):
    in_parts = traced(tmp_path, "--bs 512 --accumulate 4", "-b {bs}").trace
    undone = simulate(in_parts, "--accumulate", 1, "--retrace")
    assert peaks(undone) == peaks(simulate(traced(tmp_path, "--bs 512", "-b {bs}").trace))
