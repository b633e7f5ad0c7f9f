import json

import pytest

from harness import GIB, info, refusal, run, simulate

TINY_GPT2 = {"model_type": "gpt2", "n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 100}


@pytest.mark.parametrize(
    ("workload", "batch", "parameters"),
    [
        ("yolov3 --amp off", 16, 61_949_149),
        ("yolov3-spp --size 320 --amp bf16 --optimizer sgd", 2, 62_998_749),
        ("torchvision:resnet50 --amp off", 16, 25_557_032),
        ("timm:convnext_tiny --size 96 --optimizer adamw:fused --amp fp16", 2, 28_589_128),
        ("hf:gpt2 --amp off", 16, 124_439_808),
        ("hf:llama2-7b --seq 128 --optimizer sgd:in-backward", 1, 6_738_415_616),
    ],
)
def test_workloads_have_their_published_sizes_and_take_steps(traces, workload, batch, parameters):
    held = info(traces(workload, batch))
    assert (held["parameters"], held["steps"], held["batch"]) == (parameters, 3, batch)
    assert held["guesses"] == held["unmodelled"] == []


def test_flags_change_what_they_should(traces):
    def allocated(flags):
        return info(traces(f"torchvision:vgg11 {flags}", 2))["peak_allocated_bytes"]

    weights = 132_863_336 * 4
    state = allocated("--size 32 --optimizer sgd-momentum") - allocated("--size 32 --optimizer sgd")
    assert state == pytest.approx(weights, rel=0.02)
    assert (
        allocated("--size 1024 --optimizer sgd") > 2 * GIB > allocated("--size 32 --optimizer sgd")
    )


def test_a_local_config_saved_on_windows_is_found_again_from_elsewhere(tmp_path):
    (tmp_path / "my model").mkdir()
    text = json.dumps(TINY_GPT2, indent=2).replace("\n", "\r\n")
    (tmp_path / "my model/config.json").write_text(text, encoding="utf-8-sig")
    run("trace", "run", "hf:my model", "--bs", 2, "--seq", 8, cwd=tmp_path)
    trace = tmp_path / "my-model-bs2.vtrace"
    assert info(trace)["parameters"] == (100 + 1024) * 32 + 12 * 32 * 32 + 13 * 32 + 2 * 32
    assert simulate(trace, "--bs", 3, "--retrace")["batch"] == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["yolov4"], "unknown workload 'yolov4'; the nearest are yolov3"),
        (["torchvision:resnet5"], "torchvision:resnet50"),
        (["timm:convnxt_tiny"], "timm:convnext_tiny"),
        (["hf:llama2-8b"], "hf:llama2-7b"),
        (["hf:missing.json"], "cannot read the configuration missing.json"),
        (["hf:gpt2", "--seq", 2000], "past the 1024 positions"),
        (["yolov3", "--size", 400], "multiple of 32"),
        (["yolov3", "--seq", 8], "takes images"),
    ],
)
def test_bad_workloads(tmp_path, arguments, cause):
    env = {"HF_HUB_OFFLINE": "1"}
    assert cause in refusal("trace", "run", *arguments, "--bs", 2, cwd=tmp_path, env=env)
    assert list(tmp_path.iterdir()) == []


def test_a_timm_model_whose_constructor_computes_with_its_weights(traces):
    assert info(traces("timm:swinv2_cr_tiny_224", 2))["parameters"] == pytest.approx(
        28.33e6, rel=1e-3
    )
