"""Programs in which a naive reading of shapes would scale the wrong tensors."""

import textwrap

import pytest

from harness import assumption_names, info, simulate

LOOP = """
import sys
batch = int(sys.argv[1])
{setup}
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
for step in range(3):
    optimizer.zero_grad()
{step}
    optimizer.step()
"""

PROGRAMS = {
    "every size equals the batch": (
        "model = nn.Sequential(nn.Conv2d(64, 64, 1), nn.Flatten(2), nn.Linear(4096, 64)).cuda()",
        "model(torch.empty(batch, 64, 64, 64, device='cuda')).square().mean().backward()",
    ),
    "sequence first": (
        "model = nn.TransformerEncoderLayer(256, 4).cuda()",
        "model(torch.empty(200, batch, 256, device='cuda')).sum().backward()",
    ),
    "pairs within the batch": (
        "model = nn.Linear(512, 512).cuda()",
        """
        z = model(torch.empty(batch, 512, device='cuda'))
        (z[:, None] - z[None]).square().sum(2).logsumexp(1).mean().backward()
        """,
    ),
    "a data set on the card": (
        "model = nn.Linear(8192, 8192).cuda(); data = torch.empty(6400, 8192, device='cuda')",
        "model(data[step * batch :][:batch]).tanh().sum().backward()",
    ),
    "a loop over the samples": (
        "model = nn.Conv2d(8, 32, 1).cuda()",
        """
        samples = model(torch.empty(batch, 8, 96, 128, device='cuda')).detach()
        kept = [sample.repeat(3, 1, 1).tanh() for sample in samples]
        """,
    ),
    "validation on a larger batch": (
        "model = nn.Conv2d(8, 32, 1).cuda()",
        """
        model.train()(torch.empty(batch, 8, 96, 96, device='cuda')).sum().backward()
        with torch.no_grad():
            model.eval()(torch.empty(4 * batch, 8, 96, 96, device='cuda'))
        """,
    ),
    "two views of each sample": (
        "model = nn.Conv2d(8, 32, 1).cuda()",
        "model(torch.empty(2 * batch, 8, 64, 64, device='cuda')).tanh().sum().backward()",
    ),
    "the batch in four parts": (
        "model = nn.Conv2d(8, 32, 1).cuda()",
        """
        for part in torch.empty(batch, 8, 96, 96, device='cuda').chunk(4):
            model(part).tanh().sum().backward()
        """,
    ),
    "a head over masked rows": (
        "model = nn.ModuleList([nn.Embedding(99, 64), nn.Linear(64, 30000)]).cuda()",
        """
        tokens = (torch.arange(batch * 100) % 99).view(batch, 100).cuda()
        kept = tokens % 4 == 0
        nn.functional.cross_entropy(model[1](model[0](tokens)[kept]), tokens[kept]).backward()
        """,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_a_fresh_trace(script, name):
    setup, step = PROGRAMS[name]
    program = script(LOOP.format(setup=setup, step=textwrap.indent(textwrap.dedent(step), "    ")))
    program.run("--bs", 64, arguments=["{bs}"])
    predicted = simulate(program.trace, "--bs", 400)
    program.run("--bs", 400, arguments=["{bs}"])
    real = info(program.trace)["peak_allocated_bytes"]
    assert predicted["peak_allocated_bytes"] == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize(("traced", "asked"), [(16, 256), (256, 32)])
def test_pieces_of_a_fixed_size_stay_within_the_range(script, traced, asked):
    step = """
    for piece in torch.empty(batch, 8, 256, 256, device='cuda').split(16):
        model(piece).tanh().sum().backward()
    """
    program = script(LOOP.format(setup="model = nn.Conv2d(8, 128, 1).cuda()", step=step))
    program.run("--bs", traced, arguments=["{bs}"])
    predicted = simulate(program.trace, "--bs", asked)
    assert "batch-guesses" in assumption_names(predicted)
    real = simulate(program.trace, "--bs", asked, "--retrace")
    needed = real["peak_allocated_bytes"] + real["context_bytes"]
    assert needed <= predicted["range_bytes"][1]
    assert predicted["peak_allocated_bytes"] != pytest.approx(real["peak_allocated_bytes"], rel=0.5)


@pytest.mark.parametrize(("kept", "verdict"), [("out", "close"), ("out.sum().detach()", "fits")])
def test_memory_that_grows_with_each_step(script, kept, verdict):
    setup = "model = nn.Linear(64, 1 << 16).cuda(); history = []"
    step = f"""
    out = model(torch.empty(batch, 64, device='cuda'))
    out.sum().backward()
    history.append({kept})
    """
    program = script(LOOP.format(setup=setup, step=step))
    program.run("--bs", 64, arguments=["{bs}"])
    result = simulate(program.trace, "--gpu", "t4")
    assert "growth" in assumption_names(result)
    assert result["verdict"] == verdict


def test_the_batch_survives_sorting_and_packing_sequences(script):
    setup = textwrap.dedent("""
        class Packed(nn.LSTM):
            def forward(self, x):
                x = nn.utils.rnn.pack_padded_sequence(x, [200] * batch, True, enforce_sorted=False)
                return nn.utils.rnn.pad_packed_sequence(super().forward(x)[0])[0]
        model = Packed(80, 320, 2).cuda()
    """)
    step = "    model(torch.empty(batch, 200, 80).cuda()).sum().backward()"
    program = script(LOOP.format(setup=setup, step=step))
    program.run("--bs", 64, arguments=["{bs}"])
    predicted = simulate(program.trace, "--bs", 400)
    real = simulate(program.trace, "--bs", 400, "--retrace")["peak_allocated_bytes"]
    # All of cuDNN's buffers are guessed to grow, which errs high.
    assert "batch-guesses" in assumption_names(predicted)
    assert real <= predicted["peak_allocated_bytes"] < 1.1 * real
