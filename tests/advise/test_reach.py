"""Where plans reach, each held against a run of that plan on the virtual device."""

import json
import re

import pytest

from harness import GIB, answer, info, run, simulate
from planned_models import plan_alone
from what_if_errors import STATED

LOOP = """
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        optimizer.zero_grad()
        step().backward()
        optimizer.step()
"""
HEAD = """
    from torch.nn import functional
    torch.set_default_device("cuda")

    def blocks(count, width=512):
        return nn.Sequential(*(
            nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for _ in range(count)
        ))
"""
FUNCTIONAL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.ParameterList(torch.empty(512, 512) for _ in range(12))

        def forward(self, x):
            for weight in self.weights:
                x = x + functional.gelu(functional.normalize(x) @ weight) * x.sigmoid()
            return x

    model = Net()
    step = lambda: model(torch.empty(65536, 512)).sum()
"""
TWICE = """
    model = blocks(8)
    step = lambda: sum(model(torch.empty(32768, 512)).square().mean() for _ in range(3))
"""
LOSS = """
    model = blocks(1)

    def step():
        out = model(torch.empty(65536, 512))
        return sum((out * scale).sin().tanh().square().mean() for scale in range(2, 14))
"""
DEEP = """
    model = nn.Sequential(*(nn.Sequential(nn.Linear(512, 512), nn.Tanh()) for _ in range(64)))
    step = lambda: model(torch.empty(262144, 512)).sum()
"""


def followed(program, share, *flags):
    """A plan for that share of the peak, and the replay of its run on such a card."""
    program.run()
    plain, plan = simulate(program.trace), program.folder / "plan.json"
    memory = ("--memory", int(share * plain["peak_device_bytes"]))
    option = plan_alone(program.trace, plan, *memory, *flags)
    assert option, "there is no plan"
    program.run("--plan", plan, "--enforce", *memory)
    ratio = option["peak_allocated_bytes"] / info(program.trace)["peak_allocated_bytes"]
    assert abs(ratio - 1) <= STATED["plan"]
    return option, plain, simulate(program.trace)


def members(option):
    return [one for run in option["plan"]["runs"] for one in run["modules"]]


def test_a_model_with_no_submodules_is_planned_by_its_operators(script):
    option, *_ = followed(script(HEAD + FUNCTIONAL + LOOP), 0.5, "--no-offload")
    assert all(one["in"] == "" for one in members(option))
    assert option["plan"]["schema"] == 2
    assert " in the model" in option["layers"][0]["layers"]


def test_a_model_that_is_called_three_times_saves_in_each(script):
    option, plain, _ = followed(script(HEAD + TWICE + LOOP), 0.35, "--no-offload")
    assert option["step_ms"] < 1.35 * plain["step_ms"]


def test_a_loss_outside_any_module(script):
    option, *_ = followed(script(HEAD + LOSS + LOOP), 0.65, "--no-offload")
    assert any(one.get("loss") for one in members(option) if isinstance(one, dict))


def test_runs_nest_where_one_level_is_not_enough(script):
    """One level needs about twice the root of 64 activations, and this card has room for 13."""
    option, *_ = followed(script(HEAD + DEEP + LOOP), 0.215, "--no-offload")
    assert "nested" in {one["do"] for one in option["plan"]["runs"]}


def test_offloading_overlaps_with_the_work_and_its_run_agrees(script):
    source = HEAD + "\n    model = blocks(12, 4096)"
    source += "\n    step = lambda: model(torch.empty(16384, 4096)).sum()" + LOOP
    option, plain, real = followed(script(source), 0.75)
    (offloaded,) = (one for one in option["plan"]["runs"] if one["do"] == "offload")
    assert len(offloaded["until"]) == len(offloaded["modules"])
    # In turn with the work, PCI Express 4.0 would take this long at the least.
    saved = plain["peak_allocated_bytes"] - option["peak_allocated_bytes"]
    assert option["step_ms"] - plain["step_ms"] < 0.1 * (2 * saved / 32e9 * 1e3)
    size, unit = re.search(r"([\d.]+) (\w+) to host", option["changes"][0]).groups()
    assert unit == "GiB"
    assert float(size) * GIB >= option["layers"][0]["saved_bytes"] * 0.99
    assert real["step_ms"] == pytest.approx(option["step_ms"], rel=0.01)


@pytest.mark.parametrize("graphs", ["whole", "split"])
def test_a_plan_is_captured_in_cuda_graphs(traces, tmp_path, graphs):
    job, plan = (f"hf:gpt2 --amp bf16 --cuda-graphs {graphs} --steps 5", 8), tmp_path / "plan.json"
    memory = ("--memory", int(0.85 * simulate(traces(*job))["peak_device_bytes"]))
    option = plan_alone(traces(*job), plan, *memory)
    real = traces(*job, "--plan", plan, "--enforce", *memory)
    assert "capture replay" in run("trace", "events", real).stdout
    ratio = option["peak_allocated_bytes"] / info(real)["peak_allocated_bytes"]
    assert abs(ratio - 1) <= STATED["plan"]


@pytest.mark.parametrize(
    "compiling",
    [
        "model.compile(backend='aot_eager', fullgraph=True)",
        "model = torch.compile(model, mode='reduce-overhead', fullgraph=True)",
        "torch.compiler.reset(); step = torch.compile(step, backend='aot_eager', fullgraph=True)",
    ],
)
def test_within_the_compiler_a_plan_and_its_budget_are_both_run(script, compiling):
    source = HEAD + "\n    model = blocks(6)"
    source += f"\n    step = lambda: model(torch.empty(65536, 512)).sum()\n    {compiling}" + LOOP
    program = script(source)
    program.run("--steps", 4)
    plan = program.folder / "plan.json"
    memory = ("--memory", int(0.7 * simulate(program.trace)["peak_device_bytes"]))
    flags = (program.trace, *memory, "--same-results")
    untried = answer("advise", *flags, expect=1)["untried"]
    assert {one["change"].split()[0] for one in untried} == {"--memory-budget", "a"}
    options = answer("advise", *flags, "--retrace", "--plan", plan)["options"]
    assert sorted(bool(one["plan"]) for one in options if one["fits"]) == [False, True]
    assert options[0]["step_ms"] == min(one["step_ms"] for one in options)
    assert json.loads(plan.read_text())["runs"]
    edit = "import vramcast; vramcast.apply(model, 'plan.json'); "
    script(source.replace(compiling, edit + compiling)).run("--steps", 4, "--enforce", *memory)


@pytest.mark.parametrize(
    "activation",
    [
        "return torch.vmap(act)(x)",
        "return act(x.as_subclass(Own)).as_subclass(torch.Tensor)",
        "with torch._C.DisableTorchFunction(): return act(x)",
    ],
    ids=["vmap", "subclass", "disabled"],
)
def test_what_a_plan_cannot_see_is_not_counted_as_saved(script, activation):
    source = f"""
    class Own(torch.Tensor):
        pass

    class Act(nn.Module):
        def forward(self, x):
            act = lambda x: functional.gelu(x).sin().tanh()
            {activation}

    model = blocks(8)
    for block in model:
        block[1] = Act()
    step = lambda: model(torch.empty(16384, 512)).sum()
    """
    program = script(HEAD + source + LOOP)
    program.run()
    plan, memory = program.folder / "plan.json", ("--memory", "2GiB")
    advice = answer("advise", program.trace, *memory, "--no-offload", expect=(0, 1))
    assert "`torch.func`, or on a subclass" in advice["obstacle"]
    runs = [{"do": "recompute", "modules": [name]} for name in "01234567"]
    plan.write_text(json.dumps({"model": {"class": "Sequential"}, "runs": runs}))
    assert simulate(program.trace, *memory, "--checkpoint", plan)["verdict"] == "close"
    assert not plan_alone(program.trace, plan, *memory)
    program.run("--plan", plan)
    assert simulate(program.trace, *memory)["verdict"] == "oom"


def test_an_offloading_pass_does_no_work_for_each_weight(script, tmp_path):
    program = script("""
        model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(200))).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.empty(1024, 64, device="cuda")).sum().backward()
            optimizer.step()
    """)
    plan = tmp_path / "plan.json"
    runs = [{"do": "offload", "modules": ["1"]}]
    plan.write_text(json.dumps({"model": {"class": "Sequential"}, "runs": runs}))
    counts = []
    for flags in ((), ("--plan", plan)):
        program.run(*flags)
        counts.append(info(program.trace)["operators"])
    assert counts[0] < counts[1] < counts[0] + 200


def test_no_operators_are_planned_in_code_that_has_functions_which_a_plan_cannot_count(script):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.weights = nn.ParameterList(torch.empty(512, 512) for _ in range(12))

            def forward(self, x):
                x = SHIFT(x @ self.weights[0])
                for weight in self.weights:
                    x = torch.nn.functional.gelu(x @ weight)
                return x

        model = Net().cuda()
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.empty(131072, 512, device="cuda")).sum().backward()
            optimizer.step()
    """
    plans = []
    for shift in ("(lambda y: y + 1)", "torch.func.vmap(lambda y: y + 1)"):
        program = script(source.replace("SHIFT", shift))
        program.run()
        advice = answer(
            "advise", program.trace, "--memory", "6GiB", "--same-results", expect=(0, 1)
        )
        plans.append([one["plan"] for one in advice["options"] if one["plan"]])
    assert [bool(one) for one in plans] == [True, False]


def test_blocks_are_offered_where_no_plan_reaches_both_models(script):
    source = """
    class Writer(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = blocks(12)
        def forward(self, x): return self.body(x)
    writer, judge = Writer(), blocks(12)
    optimizer = torch.optim.SGD([*writer.parameters(), *judge.parameters()])
    for _ in range(3):
        writer(torch.empty(16384, 512)).sum().backward()
        judge(torch.empty(16384, 512)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""
    program = script(HEAD + source)
    program.run("--gpu", "a100-40gb")
    options = answer("advise", program.trace, "--memory", "2.5GiB")["options"]
    (blocks,) = (one for one in options if one["changes"] == ["--checkpoint every:1"])
    assert blocks["fits"]
