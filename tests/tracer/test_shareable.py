"""What a trace does not hold."""

import json

from harness import PYTHON, answer, info, refusal, run, simulate
from trace_reading import chunks, read_trace

PROGRAM = """
import sys, torch
sys.path.append(sys.argv[1])
from layers import build
model = build()
optimizer = torch.optim.SGD(model.parameters())
for _ in range(2):
    with torch.profiler.record_function(f"reading {sys.argv[1]}/part.bin"):
        model(torch.empty(64, 256, device="cuda")).sum().backward()
    optimizer.step()
raise ValueError(f"bad token {sys.argv[2]}")
"""
LAYERS = "import torch\ndef build(): return torch.nn.Linear(256, 256, device='cuda')"
SETTINGS = {"PYTORCH_ALLOC_CONF": "max_split_size_mb:128", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
PRIVATE = dict.fromkeys(("HF_TOKEN", "PYTORCH_NOTE", "CUDA_NOTE", "USER"), "hush-variable")


def content(path):
    """Decompressed, with every chunk: a later one would hide a field of an earlier."""
    return b"".join(chunks(path))


def test_no_byte_of_a_path_a_command_or_the_environment_remains(tmp_path):
    project, elsewhere = tmp_path / "hush project", tmp_path / "hush library/hush-code"
    (project / "jobs").mkdir(parents=True)
    elsewhere.mkdir(parents=True)
    (project / "jobs/train.py").write_text(PROGRAM)
    (elsewhere / "layers.py").write_text(LAYERS)

    def traced(name, *flags):
        command = ("--", PYTHON, "jobs/train.py", elsewhere, "--key=hush-argument")
        options = {"cwd": project, "env": SETTINGS | PRIVATE, "expect": 3}
        run("trace", "run", "-o", name, "--bs", 64, *flags, *command, **options)
        return project / name

    whole, shared = traced("whole.vtrace"), traced("shared.vtrace", "--shareable")
    for private in (str(tmp_path), PYTHON, "hush project", "hush-code", "hush-argument"):
        assert private.encode() in content(whole)
        assert private.encode() not in content(shared)
    assert b"hush" not in content(shared)
    assert not [one for one in read_trace(shared).strings if one.startswith(b"/")]
    assert {one.name for one in project.iterdir()} == {"jobs", whole.name, shared.name}

    assert b"hush-variable" not in content(whole)
    assert info(whole)["settings"] == info(shared)["settings"] == SETTINGS

    assert (info(shared)["recipe"], info(shared)["error"]) == (None, "ValueError")
    question = ("--gpu", "t4", "--bs", 4096, "--amp", "fp16")
    for field in ("verdict", "peak_device_bytes", "step_ms"):
        assert simulate(shared, *question)[field] == simulate(whole, *question)[field]
    sources = {one["source"] for one in answer("explain", shared)["lines"]}
    assert {"jobs/train.py:9", "layers.py:2"} <= sources
    for flag in ("--verify", "--retrace"):
        assert "--shareable" in refusal("simulate", shared, flag, "--bs", 128)


def test_a_local_configuration_is_not_named(tmp_path):
    folder = tmp_path / "hush-model"
    folder.mkdir()
    sizes = {"n_layer": 1, "n_embd": 64, "n_head": 2, "vocab_size": 512}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    trace = tmp_path / "model.vtrace"
    run("trace", "run", f"hf:{folder}", "--bs", 2, "--seq", 32, "--shareable", "-o", trace)
    assert b"hush" not in content(trace)
    assert simulate(trace, "--bs", 4)["fits"]
    assert "--shareable" in refusal("simulate", trace, "--verify")
