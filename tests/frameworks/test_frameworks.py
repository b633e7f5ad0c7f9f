"""Other people's training code, through its own entry points."""

import pytest
from frameworks.checks import check_trained

from detection_data import write_data_set
from harness import (
    BIN,
    FRAMEWORKS,
    PYTHON,
    files_in,
    info,
    peaks,
    printed,
    run_untraced,
    simulate,
    trace_command,
)
from trace_reading import events, read_trace, text


def test_ultralytics_trains_and_validates_and_the_earlier_run_survives(tmp_path):
    data = write_data_set(tmp_path / "data", images=16, size=160)
    weights = tmp_path / "runs/train/weights"
    weights.mkdir(parents=True)
    for path in (weights / "best.pt", weights / "last.pt", weights.parent / "results.csv"):
        path.write_text("precious")
    before = files_in(tmp_path / "runs")
    settings = (
        f"model=yolo11n.yaml data={data} epochs=2 batch=8 nbs=8 imgsz=160 workers=2 plots=False"
    )
    place = [f"project={tmp_path / 'runs'}", "name=train", "exist_ok=True"]
    env = {"YOLO_CONFIG_DIR": str(tmp_path), "YOLO_OFFLINE": "true"}
    (tmp_path / "Ultralytics").mkdir()
    (tmp_path / "Ultralytics/Arial.ttf").touch()  # or it is downloaded
    _, trace = trace_command(
        tmp_path, "--steps all --bs 8", BIN / "yolo", "train", *settings.split(), *place, env=env
    )
    summary = check_trained(trace, steps=4)
    assert summary["validation"]
    assert any(guess["decides_shape"] for guess in summary["guesses"])
    assert files_in(tmp_path / "runs") == before


def test_faster_rcnn_guesses_no_less_than_it_computes(tmp_path):
    _, trace = trace_command(tmp_path, "--steps 2", PYTHON, "faster_rcnn.py")
    guessed = check_trained(trace, steps=2)
    assert any(guess["decides_shape"] for guess in guessed["guesses"])
    computed = info(trace_command(tmp_path, "--steps 2 --compute", PYTHON, "faster_rcnn.py").trace)
    assert computed["guesses"] == []
    assert 1 <= guessed["peak_allocated_bytes"] / computed["peak_allocated_bytes"] < 1.1


def test_the_trainer_with_peft_rotates_no_real_checkpoint_away(tmp_path):
    for name in ("checkpoint-2", "checkpoint-900", "."):
        (tmp_path / "out" / name).mkdir(parents=True, exist_ok=True)
        for file in ("adapter_model.safetensors", "adapter_config.json", "README.md"):
            (tmp_path / "out" / name / file).write_text("precious")
    (tmp_path / "out/README.md").unlink()
    before = files_in(tmp_path / "out")
    _, trace = trace_command(tmp_path, "--steps all", PYTHON, "hf_trainer.py", "out")
    assert check_trained(trace, steps=4)["validation"]
    assert files_in(tmp_path / "out") == before
    assert sorted(one.name for one in tmp_path.glob("out/checkpoint*")) == [
        "checkpoint-2",
        "checkpoint-900",
    ]


def test_accelerate_launches_one_rank_of_four(tmp_path):
    launch = [BIN / "accelerate", "launch", "--multi_gpu", "--num_processes", "4"]
    _, trace = trace_command(tmp_path, "--world 4", *launch, "accelerate_loop.py")
    assert check_trained(trace, steps=3)["world"] == 4
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize(("flags", "steps"), [("", 8), ("--world 2", 4)])
def test_lightning_does_not_stop_early(tmp_path, flags, steps):
    _, trace = trace_command(tmp_path, f"--steps all {flags}", PYTHON, "lightning_fit.py")
    summary = check_trained(trace, steps)
    assert not any(guess["decides_shape"] for guess in summary["guesses"])
    assert summary["validation"]
    assert list(tmp_path.rglob("*.ckpt")) == []


def test_an_lstm_with_ctc_loss(tmp_path):
    _, trace = trace_command(tmp_path, "--bs 8", PYTHON, "lstm_ctc.py")
    summary = check_trained(trace, steps=3)
    assert summary["guesses"] == summary["unmodelled"] == []
    recorded = read_trace(trace)
    kernels = {text(recorded, kernel.name) for kernel in events(recorded, "kernel")}
    assert {"cudnnRNNForward", "cudnnRNNBackwardWeights_v8"} <= kernels
    assert any("CTCLoss" in name for name in kernels)
    assert any("ctc_loss_log_alpha" in name for name in kernels)


@pytest.mark.parametrize("experts", ["eager", "grouped_mm"])
def test_a_mixture_of_experts_takes_what_computing_it_takes(tmp_path, experts):
    command = [PYTHON, "mixture_of_experts.py", experts]
    guessed = check_trained(trace_command(tmp_path, "--steps 2", *command).trace, steps=2)
    computed = info(trace_command(tmp_path, "--steps 2 --compute", *command).trace)
    assert computed["guesses"] == []
    assert guessed["peak_allocated_bytes"] == pytest.approx(computed["peak_allocated_bytes"], 0.02)


def test_generation_goes_on_to_its_limit(tmp_path):
    result, _ = trace_command(tmp_path, "", PYTHON, "generation.py")
    assert printed(result) == {"greedy": 16 + 24, "sampled": 16 + 24, "beams": 16 + 24}


def test_sparse_gradients_have_the_rows_that_were_looked_up(tmp_path):
    result, trace = trace_command(tmp_path, "", PYTHON, "sparse_embeddings.py")
    assert result.stdout.split() == ["true"] * 3
    assert check_trained(trace, steps=3)["guesses"] == []


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_takes_the_same_memory_traced_as_untraced(tmp_path, mode):
    # Tuning kernels takes memory, and only a run that finds no cache does it.
    run_untraced(tmp_path, FRAMEWORKS / "compiled.py", mode)
    result, trace = trace_command(tmp_path, "--steps all --bs 64", PYTHON, "compiled.py", mode)
    check_trained(trace, steps=5)
    recorded = read_trace(trace)
    assert any(text(recorded, one.name).startswith("triton_") for one in events(recorded, "kernel"))
    replays = [one for one in events(recorded, "capture") if one.action == one.REPLAY]
    assert bool(replays) == (mode == "reduce-overhead")
    assert printed(result) == run_untraced(tmp_path, FRAMEWORKS / "compiled.py", mode)
    assert peaks(simulate(trace, "--bs", 128)) > peaks(simulate(trace))


@pytest.mark.parametrize(
    ("edit", "batch"),
    [
        ("model.compile(backend='aot_eager')", 40),
        ("model = torch.compile(lambda x, own=model: own(x), backend='aot_eager')", None),
    ],
)
def test_a_compiled_graphs_weights_are_not_taken_for_the_batch(script, edit, batch):
    program = script(f"""
        model = nn.Linear(8, 64).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        {edit}
        while True:
            model(torch.empty(40, 8, device="cuda")).sum().backward()
            optimizer.step()
    """)
    program.run()
    assert simulate(program.trace)["batch"] == batch
