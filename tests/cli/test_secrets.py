"""A secret on the command line reaches nothing that is printed or written, but the trace itself."""

import json

import pytest
from check_layers import violations

from gate_suite import Suite
from harness import PYTHON, SAMPLE, info, refusal, run
from trace_reading import read_trace, write_trace

SHAPED = "hf_hush" + "A1" * 15
TYPED = (
    "env HF_TOKEN=hush-1 python train.py --token hush-2 --api-key=hush-3 wandb.key=hush-4 "
    f"--data https://me:hush-5@127.0.0.1/d?token=hush-6 -t {SHAPED} "
    "--tokenizer gpt2 --max-tokens 512 --eos-token END"
)
SHOWN = (
    "env 'HF_TOKEN=***' python train.py --token '***' '--api-key=***' 'wandb.key=***' "
    "--data 'https://me:***@127.0.0.1/d?token=***' -t '***' "
    "--tokenizer gpt2 --max-tokens 512 --eos-token END"
)
TRAINING = """
import os, sys, torch
assert sys.argv[1:] == ["--token", "hush-argument"] and os.environ["HF_TOKEN"] == "hush-variable"
model = torch.nn.Linear(64, 64, device="cuda")
optimizer = torch.optim.SGD(model.parameters())
for _ in range(3):
    if os.path.exists("fail"):
        raise ValueError(f"{sys.argv[2]} and {os.environ['HF_TOKEN']} were refused")
    with torch.profiler.record_function(f"as {sys.argv[2]}"):
        model(torch.empty(8, 64, device="cuda")).sum().backward()
    optimizer.step()
"""
COMMAND = f"HF_TOKEN=hush-variable {PYTHON} train.py --token hush-argument"


def assert_no_secret(results, folder):
    for result in results:
        assert "hush" not in result.stdout + result.stderr, result.args
    for path in folder.rglob("*"):
        assert "hush" not in path.name
        if path.is_file() and path.suffix != ".vtrace" and path.stem not in ("train", "vramcast"):
            assert b"hush" not in path.read_bytes(), path


def test_no_view_of_a_stored_trace_shows_one(tmp_path):
    trace = read_trace(SAMPLE)
    trace.provenance.recipe.ClearField("workload")
    trace.provenance.recipe.command.extend(word.encode() for word in TYPED.split())
    trace.outcome.error = b"ValueError: 'hush-2' was refused"
    write_trace(tmp_path / "old.vtrace", trace)
    shown = info(tmp_path / "old.vtrace")
    assert (shown["recipe"], shown["error"]) == (SHOWN, "ValueError: '***' was refused")

    Suite(tmp_path, '[[job]]\ntrace = "old.vtrace"\ngpu = "t4"')
    commands = [
        "trace info",
        "simulate",
        "simulate --json",
        "explain",
        "diff old.vtrace old.vtrace",
        "advise --gpu t4 --memory 8GiB --plan plan.json --time-limit 2",
        "report --time-limit 1",
        "trace export --to perfetto",
        "trace export --to snapshot",
        "check --update --junit gate.xml --markdown gate.md --json",
    ]
    results = [run("vramcast", *one.split(), cwd=tmp_path, expect=(0, 1)) for one in commands]
    assert_no_secret(results, tmp_path)
    assert "--tokenizer gpt2" in json.loads((tmp_path / "plan.json").read_text())["about"]


def test_a_run_again_is_given_them_and_does_not_show_them(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)

    def vramcast(*arguments, **options):
        return run("vramcast", *arguments, cwd=tmp_path, **options)

    results = [
        vramcast("trace", "run", "--json", "--", "sh", "-c", COMMAND),
        vramcast("trace", "export", "--to", "perfetto"),
        vramcast("simulate", "--verify"),
    ]
    assert f"HF_TOKEN=*** {PYTHON} train.py --token ***" in results[-1].stderr
    (tmp_path / "fail").touch()
    results.append(vramcast("simulate", "--retrace", expect=3))
    assert results[-1].stderr.count("ValueError: *** and *** were refused") == 2
    assert_no_secret(results, tmp_path)


def test_a_failed_job_shows_its_output_without_them(tmp_path):
    suite = Suite(tmp_path, f'[[job]]\nname = "a"\ngpu = "t4"\ncommand = "{COMMAND}"')
    (tmp_path / "train.py").write_text(TRAINING)
    (tmp_path / "fail").touch()
    result = suite.run("--update", "--junit", "gate.xml", "--markdown", "gate.md", expect=1)
    assert "| ValueError: *** and *** were refused" in result.stdout
    assert_no_secret([result], tmp_path)


def test_the_default_name_of_a_trace_holds_none(tmp_path):
    (tmp_path / "train.py").write_text("raise SystemExit(1)")
    command = f"HF_TOKEN=hush {PYTHON.rpartition('/')[2]} train.py"
    result = run("trace", "run", "--", "sh", "-c", command, cwd=tmp_path, expect=3)
    assert len(list(tmp_path.glob("*train.vtrace"))) == 1
    assert_no_secret([result], tmp_path)


@pytest.mark.parametrize(
    "words", ["python train.py --token hush", "-- HF_TOKEN=hush python train.py"]
)
def test_a_mistyped_command_is_refused_without_them(tmp_path, words):
    message = refusal("trace", "run", *words.split(), cwd=tmp_path)
    assert "***" in message
    assert "hush" not in message


def test_a_mistyped_line_of_a_suite_is_quoted_without_them(tmp_path):
    message = Suite(tmp_path, '[[job]]\ncommand = "python train.py --token hush').refusal()
    assert message.endswith("python train.py --token ***")


def test_a_view_may_not_read_the_command_itself():
    assert violations("cli/view.cpp", "print(recipe.command(0));")
    assert violations("cli/view.cpp", "print(command_for(recipe, 8));")
    assert not violations("tracer/launcher/recipe.cpp", "run(recipe.command(0));")
