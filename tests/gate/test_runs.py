"""Whether a job ran as the suite says: at its batch size, and alike every time."""

import json
import textwrap

import pytest
import tomllib

from gate_suite import Suite, reason_ids
from harness import PYTHON, Script, assumption_names, printed, refusal, run, simulate

START = """
model = nn.Sequential(nn.Flatten(0, -2), nn.Linear(24, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters())
def ones(*sizes): return torch.ones(*sizes, device="cuda")
for _ in range(3):
    for part in {parts}:
        model(part).sum().backward()
    optimizer.step()
"""


def suite_of(folder, source, keys="", arguments=()):
    Script(folder, source)
    command = json.dumps([PYTHON, "train.py", *arguments])
    return Suite(folder, f'[[job]]\nname = "a"\ngpu = "t4"\ncommand = {command}\n{keys}\n')


@pytest.mark.parametrize(
    ("stated", "arguments", "parts"),
    [
        (64, [], "[ones(16, 24)]"),
        (64, ["{bs}"], "[ones(16, 24)] * 2"),
        (16, [], "[ones(64, 24)]"),
        (24, [], "[ones(16, 24)]"),
    ],
    ids=["smaller", "passed and ignored", "larger", "the number of features"],
)
def test_another_batch_than_the_stated_one_fails(tmp_path, stated, arguments, parts):
    suite = suite_of(tmp_path, START.format(parts=parts), f"bs = {stated}", arguments)
    job = suite.job("--keep", "kept", expect=1)
    assert reason_ids(job) == ["batch-unseen"]
    assert f"said {stated}, but the model was given Float[" in job["reasons"][0]
    accepted = '[[job]]\ntrace = "kept/a.vtrace"\ngpu = "t4"\nallow-guesses = ["batch-unseen"]'
    Suite(tmp_path, accepted).run()


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        ([], "[ones(16, 24)] * 4"),
        ([], "[ones(22, 24)] * 3"),
        ([], "[ones(1, 24)] * 64"),
        ([], "[ones(35, 64, 24)]"),
        ([], "[ones(35, 32, 24)] * 2"),
        ([], "[ones(64, 5, 24).flatten(0, 1)]"),
        ([], "[torch.cat([ones(64, 24), ones(64, 24)])]"),
        (["{bs}"], "[ones(128, 24)]"),
    ],
)
def test_a_batch_in_another_form_is_the_stated_one(tmp_path, arguments, parts):
    program = Script(tmp_path, START.format(parts=parts))
    program.run("--bs", 64, arguments=arguments)
    assert "batch-unseen" not in assumption_names(simulate(program.trace))


TOKENS = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.layer = nn.Embedding(99, 32), {layer}
    def forward(self, tokens):
        x = self.embedding(tokens)
        return {result}
model = Model().cuda()
optimizer = torch.optim.SGD(model.parameters())
for _ in range(3):
    model(torch.zeros(6, 128, dtype=torch.long).cuda()).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("layer", "result", "batch"),
    [
        ("nn.Linear(32, 99)", "self.layer(x)", 6),
        ("nn.TransformerEncoderLayer(32, 2, batch_first=True)", "self.layer(x)", 6),
        ("nn.TransformerEncoderLayer(32, 2)", "self.layer(x)", 128),
        ("nn.MultiheadAttention(32, 2, batch_first=True)", "self.layer(x, x, x)[0]", 6),
        ("nn.MultiheadAttention(32, 2)", "self.layer(x, x, x)[0]", 128),
        ("nn.LSTM(32, 32, batch_first=True)", "self.layer(x)[0]", 6),
        ("nn.LSTM(32, 32)", "self.layer(x)[0]", 128),
        ("nn.GRUCell(32, 32)", "sum(self.layer(one) for one in x)", 128),
        ("nn.Conv1d(32, 32, 3)", "self.layer(x.mT)", 6),
    ],
)
def test_a_sequences_length_is_not_its_batch(tmp_path, layer, result, batch):
    program = Script(tmp_path, TOKENS.format(layer=layer, result=result))
    program.run("--bs", 128)
    assert ("batch-unseen" in assumption_names(simulate(program.trace))) == (batch != 128)


def test_data_parallel_runs_the_stated_batch(tmp_path):
    source = START.format(parts="[ones(64, 24)]").replace(
        "def ones", "model = nn.DataParallel(model)\ndef ones"
    )
    suite_of(tmp_path, source, "bs = 64\ndevices = 2").run()


MULTI_SCALE = textwrap.dedent("""
    import random, numpy
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256)).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        length = random.randrange(500, 1000) + numpy.random.randint(500) + torch.randint(500, ())
        model(torch.empty(16, int(length), 256, device="cuda")).sum().backward()
        optimizer.step()
""")


def test_an_unchanged_multi_scale_job_passes_and_a_failure_shows_both_inputs(tmp_path):
    suite = suite_of(tmp_path, MULTI_SCALE, 'memory-growth = "0%"')
    (before,) = suite.job("--update")["results"]
    (again,) = suite.job()["results"]
    assert again["inputs"] == again["baseline"]["inputs"] == before["inputs"]
    assert len(before["inputs"]) == 3

    suite.edit("500, 1000", "2500, 3000", "train.py")
    suite.edit("[[job]]", "[[job]]\nseed = 7")
    text = suite.run("--keep", "kept", expect=1).stdout
    assert "--seed 7" in run("trace", "info", tmp_path / "kept/a.vtrace").stdout
    (longest,) = simulate(tmp_path / "kept/a.vtrace")["worst_step"]["shapes"]
    rows = [line.split() for line in text.splitlines()]
    assert ["baseline", before["inputs"][0]] in rows
    assert ["now", longest] in rows
    assert tomllib.loads(suite.baseline.read_text())["job"]["a"]["default"]["t4"]["inputs"]


DRAWS = """
    import os, random, tempfile, numpy
    drawn = [
        random.random(), numpy.random.rand(), torch.rand(()).item(), torch.cuda.initial_seed(),
        random.Random().random(), numpy.random.default_rng().random(),
    ]
    torch.empty(1000 + int(drawn[0] * 1e8), device="cuda")
    print(json.dumps([drawn, tempfile.mktemp(dir="")]))
"""


def test_a_seed_reaches_every_generator_and_every_rerun(script):
    program = script(DRAWS)
    first, name = printed(program.run("--seed", 0))
    other, _ = printed(program.run("--seed", 4294967295))
    again, other_name = printed(program.run("--seed", 0))
    assert first == again
    assert first[:2] == [0.8444218515250481, 0.5488135039273248]
    assert all(one != another for one, another in zip(first, other, strict=True))
    assert name != other_name
    result = simulate(program.trace, "--verify")
    assert result["verified"]["peak_allocated_bytes"] == result["peak_allocated_bytes"]


@pytest.mark.parametrize("seed", ["-1", "4294967296", "1.5", "x"])
def test_a_bad_seed_is_refused(tmp_path, seed):
    assert "--seed must be" in refusal("trace", "run", f"--seed={seed}", "--", "true", cwd=tmp_path)
    assert ":5: 'seed': " in suite_of(tmp_path, "", f'seed = "{seed}"').refusal()


def test_no_report_holds_a_secret_of_the_environment(tmp_path):
    source = """
        import os
        torch.ones(1, device="cuda")
        values = [os.environ[one] for one in ("HF_TOKEN", "STORE", "CI_PASSWORD", "TOKENIZER")]
        raise ValueError(" ".join(values))
    """
    keys = 'env = {HF_TOKEN = "hush-a", STORE = "s3://me:hush-b@there", TOKENIZER = "bert"}'
    flags = ("--junit", "gate.xml", "--markdown", "gate.md")
    result = suite_of(tmp_path, source, keys).run(*flags, expect=1, env={"CI_PASSWORD": "hush-c"})
    assert "ValueError: *** s3://me:***@there *** bert" in result.stdout
    reports = [(tmp_path / name).read_text() for name in flags[1::2]]
    assert "hush" not in "".join([result.stdout, result.stderr, *reports])
