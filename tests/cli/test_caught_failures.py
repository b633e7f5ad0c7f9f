"""Programs that catch an out-of-memory error."""

import textwrap

import pytest

from gate_suite import Suite, reason_ids
from harness import Script, answer, assumption_names, info, run, simulate

CARD = ("--gpu", "t4", "--memory", "2GiB")
# A sample takes about 26 MiB in small pieces, so 32 fit the card and 128 do not.
START = """
import contextlib, sys
model = nn.Sequential(*(one for _ in range(50) for one in (nn.Linear(256, 256), nn.ReLU()))).cuda()
def forward(batch): return model(torch.empty(batch, 512, 256, device="cuda")).mean()
def step(batch):
    optimizer.zero_grad()
    forward(batch).backward()
    optimizer.step()
caught = contextlib.suppress(torch.OutOfMemoryError)
"""
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters())\n"
SWALLOWED = """
    for _ in range(3):
        with caught: step(128)
"""
LOST = {
    "steps with nothing to apply": """
        while True:
            with caught: forward(128).backward()
            optimizer.step()
    """,
    "steps with stale gradients": """
        step(8)
        while True:
            with caught: forward(128).backward()
            optimizer.step()
    """,
    "steps on the CPU": """
        with caught: step(128)
        model.cpu()
        while True:
            model(torch.ones(1, 256)).sum().backward()
            optimizer.step()
    """,
    "steps on the CPU, after a whole pass": """
        forward(8).backward()
        with caught: torch.empty(1 << 32, device="cuda")
        model.cpu()
        while True:
            model(torch.ones(1, 256)).sum().backward()
            optimizer.step()
    """,
    "another exit": """
        with caught: step(128)
        sys.exit(1)
    """,
}
PROBE = """
    for batch in (256, 128, 16):
        with caught:
            forward(batch).backward()
            break
    while True: step(batch)
"""


def program_of(folder, source, optimizer=OPTIMIZER):
    return Script(folder, START + optimizer + textwrap.dedent(source))


def test_every_command_agrees_that_a_swallowed_error_is_oom(tmp_path):
    program = program_of(tmp_path, SWALLOWED)
    said = program.run(*CARD, "--enforce", "--steps", "all", expect=3).stderr
    assert "ran out of memory after 0 steps" in said
    result = simulate(program.trace, "--verify")
    assert (result["verdict"], result["verified"]["fits"]) == ("oom", False)
    assert result["samples_per_second"] is None
    assert "may lack far more" in run("simulate", program.trace, expect=1).stdout
    assert simulate(program.trace, "--gpu", "h100")["verdict"] == "close"
    suite = Suite(tmp_path, '[[job]]\ntrace = "out.vtrace"\ngpu = "t4"\nmemory = "2GiB"')
    assert reason_ids(suite.job(expect=1)) == ["oom"]


@pytest.mark.parametrize("source", LOST.values(), ids=LOST)
def test_what_follows_the_error_must_be_a_whole_step(tmp_path, source):
    program = program_of(tmp_path, source)
    program.run(*CARD, "--enforce", expect=3)
    assert info(program.trace)["ending"] == "out-of-memory"
    assert simulate(program.trace)["verdict"] == "oom"


def test_a_probe_is_judged_by_the_training_that_follows(tmp_path):
    program = program_of(tmp_path, PROBE)
    program.run(*CARD, "--enforce")
    result = simulate(program.trace)
    assert (result["verdict"], result["batch"]) == ("fits", 16)
    assert "caught-oom" in assumption_names(result)
    assert simulate(program.trace, "--memory", "1.5GiB")["verdict"] == "fits"
    assert simulate(program.trace, "--bs", 128)["verdict"] == "oom"
    # Part of the probe is refused on this card, and the views must do without it.
    assert answer("explain", program.trace, "--memory", "1.5GiB")["findings"] is not None
    run("vramcast", "report", program.trace, "--memory", "1.5GiB", cwd=tmp_path)

    program.run(*CARD, "--enforce", "--bs", 256)
    result = simulate(program.trace)
    assert result["verdict"] == "close"
    assert "batch-unseen" in assumption_names(result)


def test_an_optimizer_that_is_offloaded_to_the_cpu_recovers(tmp_path):
    source = """
        with caught: forward(128).backward()
        copies = [one.detach().cpu().requires_grad_() for one in model.parameters()]
        optimizer = torch.optim.SGD(copies)
        while True:
            forward(8).backward()
            for copy, one in zip(copies, model.parameters()):
                copy.grad = one.grad.cpu()
            optimizer.step()
    """
    program = program_of(tmp_path, source, optimizer="")
    program.run(*CARD, "--enforce")
    assert simulate(program.trace)["verdict"] == "fits"


def test_inference_that_falls_back_to_the_cpu_did_not_fit(tmp_path):
    source = "with caught: forward(128)\nfor _ in range(9): model.cpu()(torch.ones(1, 256))"
    program_of(tmp_path, source, optimizer="").run(*CARD, "--enforce", expect=3)


def test_a_batch_that_is_skipped_on_the_way_is_neither(tmp_path):
    program = program_of(tmp_path, "for batch in (8, 128, 8, 8):\n    with caught: step(batch)")
    program.run(*CARD, "--enforce")
    assert simulate(program.trace)["verdict"] == "close"


@pytest.mark.parametrize(("batches", "code"), [((128, 8), 0), ((8, 128), 3)])
def test_without_an_optimizer_a_pass_stands_for_a_step(tmp_path, batches, code):
    source = f"for batch in {batches}:\n    with caught: forward(batch)\ntorch.ones(1).cuda()"
    program_of(tmp_path, source, optimizer="").run(*CARD, "--enforce", expect=code)


def test_a_workspace_that_cudnn_does_without_is_no_failure(script):
    program = script("""
        model = nn.Conv2d(64, 64, 3, padding=1).cuda().half()
        images = torch.empty(64, 64, 128, 128, device="cuda", dtype=torch.half)
        spare = torch.cuda.mem_get_info()[0] - images.nbytes - (16 << 20)
        ballast = torch.empty(spare, dtype=torch.uint8, device="cuda")
        with torch.no_grad():
            model(images)
        print(torch.cuda.memory_stats()["num_ooms"])
    """)
    assert int(program.run(*CARD, "--enforce").stdout) > 0
    assert info(program.trace)["ending"] == "program-ended"
