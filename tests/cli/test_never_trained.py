"""An optimizer that is built and never stepped, and the look-alikes that hide nothing."""

import json
import textwrap

import pytest

from gate_suite import Suite, reason_ids
from harness import PYTHON, Script, answer, assumption_names, info, run, simulate
from trace_reading import read_trace, write_trace

START = """
from torch.optim import SGD, Adam, AdamW
def build(): return nn.Sequential(nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 8))
def loss_of(model): return model(torch.ones(16, 64, device="cuda")).sum()
def train(model, optimizer, steps=3):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
"""

RESUMED = """
    model = build().cuda()
    optimizer = AdamW(model.parameters())  # idle
    train(model, optimizer, steps=0)
    with torch.no_grad():
        loss_of(model)
"""
NO_GRADIENTS = """
    model = build().cuda()
    optimizer = AdamW(model.parameters())  # idle
    while True:
        loss_of(model)
        optimizer.step()
"""
IDLE = {
    "swallowed, and built before CUDA": """
        def main():
            model = build()
            optimizer = AdamW(model.parameters())  # idle
            loss_of(model.cuda()).backward()
            raise KeyError("label")
        try:
            main()
        except KeyError:
            pass
    """,
    "no gradients": NO_GRADIENTS,
    "resumed through a step with zeros": """
        from torch.distributed.checkpoint.state_dict import get_state_dict
        model = build().cuda()
        optimizer = AdamW(model.parameters())  # idle
        get_state_dict(model, optimizer)
        loss_of(model)
    """,
    "every batch skipped, after a trial pass": """
        model = build().cuda()
        torch.autograd.grad(loss_of(model), model.parameters())
        optimizer = Adam(model.parameters())  # idle
        for one in model.parameters():
            one.grad = torch.zeros_like(one)
        while True:
            optimizer.step()
    """,
    "the second of two": """
        first, second = build().cuda(), build().cuda()
        waiting = Adam(second.parameters())  # idle
        train(first, Adam(first.parameters()), steps=100)
    """,
    "the model of a twin": """
        import copy
        first = build().cuda()
        second = copy.deepcopy(first)
        waiting = Adam(first.parameters())  # idle
        train(second, Adam(second.parameters()))
    """,
    "only the head trains": """
        model = build().cuda()
        whole = AdamW(model.parameters())  # idle
        train(model, SGD(model[2].parameters()))
    """,
    "after a lighter one": """
        model = build().cuda()
        train(model, SGD(model.parameters()), steps=2)
        optimizer = AdamW(model.parameters())  # idle
    """,
}
TRAINED = {
    "inference": "with torch.no_grad(): loss_of(build().cuda())",
    "gradients alone": "loss_of(build().cuda()).backward()",
    "thrown away, rebuilt or a dummy": """
        model = build()
        kept = SGD(model.parameters())
        schedule = SGD([torch.zeros(1, requires_grad=True)])
        Adam(build().cuda()[2].parameters())
        optimizer = Adam(model.cuda().parameters())
        model[0].requires_grad_(False)
        del optimizer
        for _ in range(2):
            train(model, AdamW(model[2].parameters()), steps=2)
        optimizer = AdamW(model[2].parameters())
    """,
    "a harness trains a copy": """
        import copy
        model = build().cuda()
        own = SGD(model.parameters())
        twin = copy.deepcopy(copy.deepcopy(model))
        train(twin, Adam(twin.parameters()))
    """,
    "resumed, with steps left": """
        from torch.distributed.checkpoint.state_dict import get_state_dict
        model = build().cuda()
        optimizer = AdamW(model.parameters())
        get_state_dict(model, optimizer)
        train(model, optimizer)
    """,
    "gradients that are put in by hand": """
        model = build().cuda()
        optimizer = Adam(model.parameters())
        for _ in range(3):
            gradients = torch.autograd.grad(loss_of(model), model.parameters())
            for one, gradient in zip(model.parameters(), gradients):
                one.grad = gradient / 2
            optimizer.step()
    """,
    "with backward in a compiled function": """
        torch._dynamo.config.error_on_recompile = True
        model = build().cuda()
        optimizer = SGD(model.parameters())
        backward = torch.compile(lambda: loss_of(model).backward(), backend="eager")
        for _ in range(3):
            backward()
            optimizer.step()
    """,
    "wrapped": """
        from torch.distributed.optim import ZeroRedundancyOptimizer
        class Sharpness(torch.optim.Optimizer):
            def __init__(self, parameters):
                super().__init__(parameters, {})
                self.inner = ZeroRedundancyOptimizer(self.param_groups, Adam, lr=0.1)
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        model = build().cuda()
        outer = Sharpness(model.parameters())
        train(model, outer.inner)
    """,
    "in backward, with a parameter unused": """
        model = nn.ModuleList([nn.Linear(3, 3), build()]).cuda()
        own = {one: Adam([one]) for one in model.parameters()}
        for one in own:
            one.register_post_accumulate_grad_hook(lambda one: own[one].step())
        for _ in range(3):
            loss_of(model[1]).backward()
    """,
    "compiled": """
        model = build().cuda()
        optimizer = Adam(model.parameters())
        optimizer.step = torch.compile(optimizer.step, backend="eager")
        train(model, optimizer)
    """,
    "compiled before there were gradients": """
        model = build().cuda()
        optimizer = Adam(model.parameters())
        optimizer.step = torch.compile(optimizer.step, backend="eager")
        optimizer.step()
        train(model, optimizer)
    """,
    "lazy, with a closure": """
        model = nn.LazyLinear(8).cuda()
        optimizer = SGD(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            optimizer.step(lambda: loss_of(model).backward())
    """,
    "with no need of gradients": """
        class Search(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for one in self.param_groups[0]["params"]:
                    one.add_(torch.randn_like(one))
        model = build().cuda()
        optimizer = Search(model.parameters(), {})
        while True:
            loss_of(model)
            optimizer.step()
    """,
}


def program_of(folder, source):
    return Script(folder, START + textwrap.dedent(source))


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    program = program_of(tmp_path_factory.mktemp("resumed"), RESUMED)
    assert "was built and never stepped" in program.run("--bs", 16, arguments=["{bs}"]).stderr
    return program


@pytest.mark.parametrize("source", IDLE.values(), ids=IDLE)
def test_an_idle_optimizer_is_named_and_leaves_no_bound(tmp_path, source):
    program = program_of(tmp_path, source)
    program.run()
    result = simulate(program.trace)
    assert (result["verdict"], result["range_bytes"][1]) == ("close", None)
    (text,) = (one for one in result["assumptions"] if one.startswith("no-step: "))
    assert f" at train.py:{program.line_of('# idle').rpartition(':')[2]} was built" in text


@pytest.mark.parametrize("source", TRAINED.values(), ids=TRAINED)
def test_what_only_looks_idle_fits(tmp_path, source):
    program = program_of(tmp_path, source)
    assert "never stepped" not in program.run().stderr
    assert simulate(program.trace)["verdict"] == "fits"
    assert info(program.trace)["import_flaws"] == []


def test_no_command_says_that_it_fits(resumed):
    assert "Beware: AdamW at train.py" in run("simulate", resumed.trace, expect=1).stdout
    run("simulate", resumed.trace, "--max-batch", expect=1)
    assert simulate(resumed.trace, "--max-batch")["safe_batch"] == 0
    verified = simulate(resumed.trace, "--verify", "--gpu", "t4", "--bs", 16)
    assert (verified["verdict"], verified["verified"]) == ("close", None)
    assert "not-verified" in assumption_names(verified)
    advice = answer("advise", resumed.trace, "--gpu", "t4", expect=1)
    assert not any(one["fits"] for one in [advice["now"], *advice["options"]])


def test_a_what_if_does_not_lose_it(tmp_path):
    program = program_of(tmp_path, IDLE["the second of two"])
    program.run()
    for change in ("--optimizer sgd", "--accumulate 2", "--amp bf16"):
        assert "no-step" in assumption_names(simulate(program.trace, *change.split()))


def test_check_fails_and_keeps_it_out_of_the_baseline(resumed):
    job = f'[[job]]\nname = "a"\ngpu = "t4"\ncommand = [{json.dumps(PYTHON)}, "train.py"]'
    suite = Suite(resumed.folder, job)
    outcome = suite.job("--update", expect=1)
    assert reason_ids(outcome) == ["no-step"]
    assert "AdamW at train.py" in outcome["reasons"][0]
    assert "job.a" not in suite.baseline.read_text()


def test_a_trace_that_names_no_optimizer_still_shows_empty_steps(tmp_path):
    program = program_of(tmp_path, NO_GRADIENTS)
    program.run()
    trace = read_trace(program.trace)
    for event in trace.events:
        if event.HasField("notice"):
            event.Clear()
    write_trace(program.trace, trace)
    assert "no-step: an optimizer was" in str(simulate(program.trace)["assumptions"])


def test_advise_offers_nothing_for_a_run_that_never_trained(resumed):
    advice = answer("advise", resumed.trace, expect=1)
    assert (advice["options"], advice["obstacle"]) == (
        [],
        "Trace a run that trains, and ask again.",
    )
