"""Inputs that differ from step to step, and batch sizes that are not what they seem."""

import pytest

from harness import answer, assumption_names, refusal, run, simulate

MEMORY = ("--memory", "4GiB")


def training(lengths, shape="(64, length, 256)"):
    return f"""
        from tqdm import tqdm
        model = nn.Sequential(*(one for _ in range(8) for one in (nn.Linear(256, 256), nn.GELU())))
        optimizer = torch.optim.SGD(model.cuda().parameters())
        for length in tqdm({lengths}):
            model(torch.empty({shape}).cuda()).sum().backward()
            optimizer.step()
    """


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ([2000, 2600, 1900, 2300, 3300], "Beware: the inputs differ from step to step"),
        ([100, 200, 300, *range(400, 3400, 500), 3300], "no bound to the error: see `shapes-vary`"),
    ],
)
def test_a_job_that_a_later_batch_ends_is_not_said_to_fit(script, lengths, words):
    program = script(training(lengths))
    program.run("--bs", 64, *MEMORY, "--enforce", "--steps", "all", expect=3)
    said = program.run("--bs", 64, *MEMORY, "--enforce").stderr
    assert "\nvramcast: the inputs differ from step to step; `--steps all`" in said
    text = run("simulate", program.trace, *MEMORY, expect=1).stdout
    assert "close: batch 64" in text
    assert words in text
    assert answer("explain", program.trace)["findings"][0]["id"] == "data-dependent"


def test_no_failing_size_is_given_for_a_length_that_is_lost_in_a_window(script):
    source = training([200_000, 300_000, 100_000], "(64, length)")
    spectra = "x[0].stft(510, return_complex=True).abs().mT"
    windows = f"model.register_forward_pre_hook(lambda _, x: {spectra}); "
    program = script(source.replace("optimizer = ", windows + "optimizer = "))
    program.run("--bs", 64)
    explained = answer("explain", program.trace)
    assert explained["findings"][0]["id"] == "data-dependent"
    assert {one["fails_at"] for one in explained["data_shapes"]} == {None}


def test_neither_a_short_last_batch_nor_a_whole_run_adds_to_the_error(script):
    program = script(training([64, 64, 10, 64], "(length, 2600, 256)"))
    program.run("--bs", 64)
    assert simulate(program.trace, *MEMORY)["fits"]
    program = script(training([100, 200, 2600]))
    program.run("--bs", 64, "--steps", "all")
    assert simulate(program.trace, *MEMORY)["fits"]


@pytest.mark.parametrize(("validated", "verdict"), [("2600", "fits"), ("next(longer)", "close")])
def test_validation_with_gradients_on_is_compared_with_itself(script, validated, verdict):
    source = training([1300] * 5).replace(
        "optimizer = ", "longer = iter([2000, 2600, 2300]); optimizer = "
    )
    program = script(source + f"        model(torch.empty(64, {validated}, 256).cuda())")
    program.run("--bs", 64)
    assert simulate(program.trace, *MEMORY)["verdict"] == verdict


def test_a_length_that_was_taken_for_the_batch_is_not_scaled(script):
    program = script(training([212, 212, 205], "(length, 32, 256)"))
    assert "taken to be 212, from the model's first input, but" in program.run().stderr
    assert "as a sequence's length would" in refusal("simulate", program.trace, "--bs", 256)
    program.run("--bs", 32)
    assert simulate(program.trace, "--bs", 256)["batch"] == 256


def test_a_batch_size_that_the_program_does_not_use_is_doubted(script):
    program = script(training([10, 10, 10]))
    doubt = "--bs said 128, but the model was given Float[64,10,256]"
    assert doubt in program.run("--bs", 128).stderr
    assert f"Beware: {doubt}" in run("simulate", program.trace).stdout
    program.run("--bs", 64)
    assert "batch-unseen" not in assumption_names(simulate(program.trace))
