"""Programs with changing state: what `advise` offers, and that it keeps their gradients."""

import json
import runpy

import pytest
import torch

import vramcast
from harness import PROGRAMS, PYTHON, answer, info, printed, run, simulate
from what_if_errors import STATED

PROGRAM = PROGRAMS / "changing_state.py"


@pytest.mark.parametrize("case", ["bank", "mask", "numpy_number", "numpy_random", "eval_buffer"])
def test_the_plan_and_the_printed_code_give_the_same_gradients(tmp_path, case):
    trace, plan = tmp_path / "out.vtrace", tmp_path / "plan.json"
    run("trace", "run", "--bs", 65536, "-o", trace, "--", PYTHON, PROGRAM, case, "{bs}")
    flags = ("--gpu", "t4", "--memory", "3GiB", "--whole-modules", "--same-results", "--plan", plan)
    code = next(one["code"] for one in answer("advise", trace, *flags)["options"] if one["code"])
    gradients = runpy.run_path(PROGRAM)["gradients"]
    for change in (lambda m: vramcast.apply(m, plan), lambda m: exec(code, {"model": m})):
        assert torch.equal(gradients(case, "cpu", 32, 1, change), gradients(case, "cpu", 32, 1))


BLOCKS = """
    torch.set_default_device("cuda")

    class Zeroed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x + torch.zeros_like(x))
        backward = staticmethod(lambda _, gradient: gradient)

    class Block(nn.Linear):
        def __init__(self):
            super().__init__(512, 512)
            self.table = torch.ones(ROWS, 512)

        def forward(self, x):
            return (super().forward(WITHIN) + self.table[0]).sin().cos().exp()

    model = nn.Sequential(*(Block() for _ in range(8)))
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        optimizer.zero_grad()
        loss = model(torch.empty(BATCH, 512)).sum()
        for block in model:
            BETWEEN
        loss.backward()
        optimizer.step()
"""


def blocks(script, rows=1, batch=65536, within="x", between="pass"):
    parts = {"ROWS": rows, "BATCH": batch, "WITHIN": within, "BETWEEN": between}
    source = BLOCKS
    for name, text in parts.items():
        source = source.replace(name, str(text))
    program = script(source)
    program.run()
    return program


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"rows": 4096, "between": "block.table.data[0] = 2"}, "is changed in place"),
        ({"between": "block.bias.data.mul_(2)"}, "is changed in place"),
        ({"within": "Zeroed.apply(x)"}, "cannot record"),
        ({"rows": 4096}, None),
        ({"between": "block.table.data[0] = 2"}, None),
    ],
)
def test_a_call_is_recomputed_unless_the_trace_shows_why_not(script, parts, cause):
    flags = ("--memory", "3GiB", "--same-results", "--whole-modules")
    advice = answer("advise", blocks(script, **parts).trace, *flags, expect=int(bool(cause)))
    assert any(one["plan"] for one in advice["options"]) == (cause is None)
    assert cause in advice["obstacle"] if cause else advice["obstacle"] is None


def test_the_copies_of_outside_tensors_are_predicted(script, tmp_path):
    program, plan = blocks(script, rows=2048, batch=1024), tmp_path / "plan.json"
    runs = [{"do": "recompute", "modules": [one]} for one in "01234567"]
    plan.write_text(json.dumps({"model": {"class": "Sequential"}, "runs": runs}))
    predicted = simulate(program.trace, "--checkpoint", plan)["peak_allocated_bytes"]
    program.run("--plan", plan)
    real = info(program.trace)["peak_allocated_bytes"]
    assert predicted == pytest.approx(real, rel=STATED["plan"])


@pytest.mark.parametrize("treatment", ["recompute", "selective", "offload"])
def test_a_run_that_ends_in_rrelu_is_predicted(script, tmp_path, treatment):
    source = """
        blocks = (nn.Sequential(nn.Linear(512, 512), nn.RReLU()) for _ in range(4))
        model = nn.Sequential(*blocks).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            optimizer.zero_grad()
            model(torch.empty(8192, 512, device="cuda")).square().sum().backward()
            optimizer.step()
    """
    program, plan = script(source), tmp_path / "plan.json"
    runs = [{"do": treatment, "modules": list(pair)} for pair in ("01", "23")]
    plan.write_text(json.dumps({"model": {"class": "Sequential"}, "runs": runs}))
    program.run()
    predicted = simulate(program.trace, "--checkpoint", plan)["peak_allocated_bytes"]
    program.run("--plan", plan)
    real = info(program.trace)["peak_allocated_bytes"]
    assert predicted == pytest.approx(real, rel=STATED["plan"])


def test_dropout_draws_the_same_mask_on_a_gpu_when_a_block_is_called_by_keyword(script):
    source = """
        import vramcast
        from torch.utils._python_dispatch import TorchDispatchMode

        offsets = []

        class Offsets(TorchDispatchMode):
            def __torch_dispatch__(self, op, types, args=(), kwargs=None):
                if op is torch.ops.aten.native_dropout.default:
                    offsets.append(torch.cuda.default_generators[0].get_offset())
                return op(*args, **(kwargs or {}))

        class Block(nn.Linear):
            def forward(self, hidden):
                return super().forward(nn.functional.dropout(hidden, 0.5))

        class Model(nn.Sequential):
            def forward(self, x):
                return nn.functional.dropout(self[0](hidden=x), 0.5)

        model = Model(Block(64, 64)).cuda()
        runs = [{"do": "recompute", "modules": ["0"]}]
        vramcast.apply(model, {"model": {"class": "Model"}, "runs": runs})
        with Offsets():
            for _ in range(2):
                model(torch.ones(8, 64, device="cuda")).sum().backward()
        print(json.dumps(offsets))
    """
    first, after, again, following, *_ = printed(script(source).run("--steps", "all"))
    assert first == again < after < following


def test_a_run_may_hold_the_first_attention_of_a_process(script):
    """On an H100, that call puts cuDNN's kernel first, which saves other tensors than flash's."""
    program = script("""
        import vramcast
        class Attention(nn.Linear):
            def forward(self, x):
                x = super().forward(x)
                return nn.functional.scaled_dot_product_attention(x, x, x).sin()
        model = nn.Sequential(Attention(64, 64, device="cuda", dtype=torch.bfloat16))
        runs = [{"do": "recompute", "modules": ["0"]}]
        vramcast.apply(model, {"model": {"class": "Sequential"}, "runs": runs})
        model(torch.ones(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16)).sum().backward()
    """)
    program.run("--gpu", "h100")
    events = run("trace", "events", program.trace).stdout
    assert events.count("operator aten::_scaled_dot_product_cudnn_attention ") == 2
    assert "flash_attention" not in events
