"""A flag gives what the edit does, and `advise` finds the switches that an expert would."""

import pytest

from bare_models import LLAMA_1B, LLAMA_8B, write_model
from fine_tuning_runs import NF4, fine_tune
from harness import GIB, answer, info, peaks, refusal, run, simulate
from trace_reading import read_trace

LIGER = {
    "use_liger_kernel": True,
    "liger_kernel_config": {"rope": False, "rms_norm": False, "swiglu": False},
}
FP32 = {"model": {"dtype": "float32"}}


@pytest.mark.parametrize(
    ("flags", "start", "edited"),
    [
        ("--gradient-checkpointing", {}, {"trainer": {"gradient_checkpointing": True}}),
        ("--fused-loss", {}, {"trainer": LIGER}),
        ("--dtype bf16", FP32, {}),
        ("--lora 8", {}, {"lora": 8}),
        (
            "--quantize nf4",
            {"lora": 8},
            {"lora": 8, "bnb": NF4 | {"bnb_4bit_use_double_quant": True}},
        ),
        ("--optimizer adamw:8bit", {}, {"trainer": {"optim": "adamw_bnb_8bit"}}),
        (
            "--micro-batch 1",
            {},
            {"trainer": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}},
        ),
    ],
    ids=lambda value: value.split()[0][2:] if isinstance(value, str) else "",
)
def test_a_flag_gives_what_the_edit_does(tmp_path, flags, start, edited):
    def peaks_of(settings, flags=""):
        return peaks(info(fine_tune(tmp_path, "trainer.py", settings | {"length": 512}, flags)))

    assert peaks_of(start, flags) == peaks_of(edited) != peaks_of(start)


def test_a_switch_that_the_program_lacks_is_refused(script):
    program = script("""
        model = nn.Linear(8, 8, device="cuda")
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(4):
            model(torch.ones(2, 8, device="cuda")).sum().backward()
            optimizer.step()
    """)
    for flags in ("--lora 4", "--fused-loss", "--micro-batch 1", "--parallel zero2 --world 2"):
        told = program.run(*flags.split(), expect=2).stderr
        assert f"{flags.split()[0]} cannot be made for real" in told
    assert "add --parallel" in program.run("--offload", expect=2).stderr
    program.run()
    assert "--retrace" in refusal("simulate", program.trace, "--fused-loss")


def test_fsdp_on_a_trainers_trace_is_the_trainers_own(tmp_path):
    sizes = {"num_hidden_layers": 12, "hidden_size": 1024, "intermediate_size": 4096}
    trace = fine_tune(tmp_path, "trainer.py", sizes=sizes)
    predicted = simulate(trace, "--parallel", "fsdp", "--world", 2)["peak_allocated_bytes"]
    sharded = {"trainer": {"fsdp": True, "fsdp_config": {"version": 2}}}
    real = info(fine_tune(tmp_path, "trainer.py", sharded, "--world 2", sizes))
    assert predicted == pytest.approx(real["peak_allocated_bytes"], rel=0.03)


def best_run(advice):
    return next(one for one in advice["options"] if one["was_run"] and one["fits"])


def test_a_fused_loss_for_a_1b_model_on_a_4080(tmp_path):
    settings = {"length": 4096, "checkpoints": True}
    trace = fine_tune(tmp_path, "plain_loop.py", settings, "--gpu 4080", LLAMA_1B)
    assert "The logits and their copies" in run("vramcast", "explain", trace).stdout
    result = run("vramcast", "advise", trace, expect=1)
    assert "running on" not in result.stderr
    assert "`--retrace` allows" in result.stdout
    assert "--fused-loss" in result.stdout
    assert "use_cache" not in result.stdout
    best = answer("advise", trace, "--verify")["options"][0]
    assert best["changes"] == ["--fused-loss"]
    assert best["verified"]["fits"]
    assert "apply_liger_kernel_to_llama(" in best["edits"][0]


def test_nf4_and_a_fused_loss_for_8b_lora_on_a_4080(tmp_path):
    trainer = {"per_device_train_batch_size": 1, "gradient_checkpointing": True}
    settings = {"lora": 16, "length": 4096, "trainer": trainer}
    trace = fine_tune(tmp_path, "trainer.py", settings, "--gpu 4080", LLAMA_8B)
    best = best_run(answer("advise", trace, "--retrace"))
    assert best["changes"] == ["--fused-loss", "--quantize nf4"]
    assert "use_liger_kernel=True" in best["edits"][0]
    assert best["changes_results"]


def test_fsdp_and_checkpointing_for_8b_in_full_on_four_h100s(tmp_path):
    trainer = {"per_device_train_batch_size": 2, "optim": "adamw_torch"}
    settings = {"length": 4096, "trainer": trainer} | FP32
    trace = fine_tune(tmp_path, "trainer.py", settings, "--gpu h100", LLAMA_8B)
    best = best_run(answer("advise", trace, "--retrace", "--world", 4))
    assert {"--parallel fsdp --world 4", "--gradient-checkpointing"} <= set(best["changes"])
    assert any("`gradient_checkpointing=True`" in one for one in best["edits"])
    assert not best["changes_results"]


def test_the_hint_about_use_cache_is_for_a_cache(tmp_path):
    trace = fine_tune(tmp_path, "plain_loop.py", {"use_cache": True, "length": 2048})
    assert (
        "use_cache=False" in answer("advise", trace, "--memory", "1GiB", expect=(0, 1))["obstacle"]
    )


def test_a_workloads_flags(traces):
    def explained(flags):
        return answer("explain", traces(f"hf:llama3.2-1b --seq 2048 {flags}", 1))

    full = explained("--dtype bf16")
    assert full["categories"]["parameters"] == pytest.approx(2 * 1_235_814_400, rel=0.001)
    small = explained("--dtype bf16 --lora 8 --quantize nf4 --fused-loss")
    assert small["categories"]["parameters"] < GIB
    assert small["categories"]["kv_cache"] == 0
    assert full["logits_bytes"] > GIB
    assert small["logits_bytes"] < full["logits_bytes"] / 4
    assert "add --lora" in refusal("trace", "run", "hf:gpt2", "--bs", 1, "--quantize", "nf4")
    assert "hf: workloads" in refusal("trace", "run", "yolov3", "--bs", 1, "--lora", 4)


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("gemma3-1b", 1.0),
        ("qwen3-30b-a3b", 30.5),
        ("mixtral-8x7b", 46.7),
        ("gpt-oss-20b", 20.9),
        ("llama3.1-8b", 8.03),
        ("mistral-7b", 7.25),
        ("qwen2.5-1.5b", 1.54),
        ("qwen2.5-7b", 7.62),
        ("qwen3-8b", 8.19),
        ("qwen3-32b", 32.8),
        ("gemma2-9b", 9.24),
        ("phi4-14b", 14.7),
    ],
)
def test_presets_have_their_published_sizes(traces, name, billions):
    summary = info(traces(f"hf:{name} --seq 128 --dtype bf16 --steps 2", 1))
    assert summary["parameters"] == pytest.approx(billions * 1e9, rel=0.005)


def test_an_edit_names_every_model_that_the_run_changed(script):
    program = script("""
        from transformers import AutoModelForCausalLM
        student, teacher = (
            AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32).cuda() for _ in "ab"
        )
        optimizer = torch.optim.SGD(student.train().parameters())
        tokens = torch.ones(1, 8, dtype=torch.long, device="cuda")
        for _ in range(4):
            (student(tokens).logits - teacher(tokens).logits.detach()).sum().backward()
            optimizer.step()
    """)
    write_model(program.folder / "model")
    program.run("--dtype", "bf16")
    (made,) = (one for one in read_trace(program.trace).libraries.switches if one.is_made)
    assert made.edit.count(b"for each model") == 1
