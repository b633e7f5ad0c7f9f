"""Each library that fine-tuning uses, through its own entry point."""

import subprocess

import pytest
from frameworks.checks import check_trained

from bare_models import SMALL, write_model
from fine_tuning_runs import MIXTURE, NF4, PROGRAMS, fine_tune
from harness import (
    GIB,
    MIB,
    PYTHON,
    answer,
    assumption_names,
    info,
    printed,
    run,
    simulate,
    trace_command,
)

PARAMETERS = 16_255_488  # of the small model


def zero(stage, **offload):
    automatic = dict.fromkeys(("train_micro_batch_size_per_gpu", "gradient_clipping"), "auto")
    config = {"zero_optimization": {"stage": stage, **offload}, "bf16": {"enabled": True}}
    return {"trainer": {"deepspeed": config | automatic}}


def categories(trace):
    return answer("explain", trace)["categories"]


def state_of(trace):
    return categories(trace)["optimizer_state"]


@pytest.mark.parametrize("kind", ["sft", "dpo", "grpo"])
def test_trl(tmp_path, kind):
    command = [PYTHON, PROGRAMS / "trl_trainers.py", kind, write_model(tmp_path / "model")]
    trace = trace_command(tmp_path, "--once", *command, whole=True).trace
    result = simulate(trace)
    assert result["coverage"]["reached_end"]
    assert result["coverage"]["steps_run"] + result["coverage"]["steps_passed_over"] == 20
    assert result["verdict"] == "fits"


@pytest.mark.parametrize(("bnb", "bits"), [(NF4, 4), ({"load_in_8bit": True}, 8)])
def test_quantized_weights(tmp_path, bnb, bits):
    trace = fine_tune(tmp_path, "trainer.py", {"lora": 1, "bnb": bnb})
    check_trained(trace, steps=3)
    ends = 2 * SMALL["vocab_size"] * SMALL["hidden_size"]
    expected = 2 * ends + (PARAMETERS - ends) * bits / 8
    assert categories(trace)["parameters"] == pytest.approx(expected, rel=0.1)


def test_a_paged_optimizers_state_is_managed_memory(script):
    program = script("""
        import bitsandbytes
        model = nn.Linear(4096, 4096, bias=False, device="cuda")
        optimizer = bitsandbytes.optim.PagedAdamW8bit(model.parameters())
        for _ in range(4):
            model(torch.ones(8, 4096, device="cuda")).sum().backward()
            optimizer.step()
    """)
    program.run()
    explained = answer("explain", program.trace)
    assert explained["managed_bytes"] == 32 * MIB
    assert explained["categories"]["optimizer_state"] < MIB
    assert explained["verdict"] == "fits"
    assert "managed" in assumption_names(explained)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero_steps_and_holds_half_of_adams_state(tmp_path, stage):
    trace = fine_tune(tmp_path, "trainer.py", zero(stage), "--world 2")
    check_trained(trace, steps=3)
    counters = 2 * 512  # of steps, one for each group; and two blocks may each have 1 MiB of slack
    assert state_of(trace) == pytest.approx(8 * PARAMETERS / 2 + counters, abs=2 * MIB + 1)


def test_a_lone_number_as_a_condition_agrees_with_its_value(script):
    program = script("""
        gradient = torch.ones(4096, 4096, device="cuda", requires_grad=True) * 2
        count = torch.zeros(1, device="cuda")
        count += ~(gradient.amax().isfinite() & gradient.amin().isfinite())
        print(json.dumps([count.item(), count.bool().item()]))
    """)
    assert printed(program.run()) == [0, False]


WRAPPED = {"auto_wrap_policy": "transformer_based_wrap"}


@pytest.mark.parametrize(
    ("program", "settings", "state_bytes"),
    [
        ("trainer.py", {"trainer": {"fsdp": True, "fsdp_config": {"version": 2}}}, 8),
        ("trainer.py", {"trainer": {"fsdp": True, "fsdp_config": {"version": 1}}}, 8),
        ("plain_loop.py", {"accelerate": {"fsdp_version": 2, **WRAPPED}}, 4),
        (
            "plain_loop.py",
            {"accelerate": {"use_orig_params": True, "fsdp_version": 1, **WRAPPED}},
            4,
        ),
    ],
    ids=["trainer-2", "trainer-1", "accelerate-2", "accelerate-1"],
)
def test_fsdp(tmp_path, program, settings, state_bytes):
    trace = fine_tune(tmp_path, program, settings, "--world 4")
    check_trained(trace, steps=3)
    assert state_of(trace) == pytest.approx(state_bytes * PARAMETERS / 4, rel=0.1)


@pytest.mark.parametrize(("kind", "operator"), [("float8", "_scaled_mm"), ("nf4", "LinearNF4")])
def test_torchao(tmp_path, kind, operator):
    trace = fine_tune(tmp_path, "plain_loop.py", {"torchao": kind}, "--gpu h100")
    check_trained(trace, steps=3)
    assert operator in run("trace", "events", trace).stdout


def test_flex_attention_holds_no_scores(script):
    program = script("""
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention
        mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 4096, 4096)
        attend = torch.compile(flex_attention)
        x = nn.Parameter(torch.zeros(1, 16, 4096, 64, device="cuda", dtype=torch.bfloat16))
        optimizer = torch.optim.Adam([x])
        for _ in range(4):
            attend(x, x, x, block_mask=mask).sum().backward()
            optimizer.step()
    """)
    program.run()
    assert check_trained(program.trace, steps=3)["peak_allocated_bytes"] < 256 * MIB  # scores: 512


def test_a_diffusers_lora(tmp_path):
    trace = trace_command(tmp_path, "", PYTHON, PROGRAMS / "diffusers_lora.py").trace
    assert len(check_trained(trace, steps=3)["stand_ins"]) == 2
    assert 0 < state_of(trace) < categories(trace)["parameters"] / 20


def test_experts_need_alike_grouped_and_in_a_loop_on_both_sides_of_the_masks_limit(tmp_path):
    sizes = MIXTURE | {"num_experts": 128, "num_experts_per_tok": 8, "num_hidden_layers": 1}

    def peak(how, length):
        settings = {"batch": 1, "length": length, "model": {"experts_implementation": how}}
        trace = fine_tune(tmp_path, "plain_loop.py", settings, "--gpu h100", sizes)
        return check_trained(trace, steps=3)["peak_allocated_bytes"]

    under, over = peak("eager", 4000), peak("eager", 4200)
    assert under < over < 1.06 * under
    assert peak("grouped_mm", 4200) == pytest.approx(over, rel=0.3)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generations_cache_has_its_own_category(script, cache):
    program = script(f"""
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained("model").cuda()
        prompts = torch.randint(3, 1000, (64, 4), device="cuda")
        how = dict(cache_implementation="{cache}", disable_compile=True)
        model.generate(prompts, min_new_tokens=60, max_new_tokens=60, **how)
    """)
    write_model(program.folder / "model")
    program.run()
    assert categories(program.trace)["kv_cache"] == pytest.approx(
        2 * 2 * 64 * 64 * 256 * 2, rel=0.3
    )


def test_flash_attention_without_its_package(tmp_path):
    def trace_with(how, flags="", **options):
        settings = {"length": 2048, "model": {"attn_implementation": how}}
        return fine_tune(tmp_path, "plain_loop.py", settings, flags, **options)

    fused = info(trace_with("sdpa"))["peak_allocated_bytes"]
    trace = trace_with("flash_attention_2")
    result = simulate(trace)
    assert result["peak_allocated_bytes"] == pytest.approx(fused, rel=0.03)
    assert any("FlashAttention is not installed" in one for one in result["assumptions"])
    assert "cannot-run" in assumption_names(simulate(trace, "--gpu", "t4"))


def test_flash_attention_is_there_only_for_a_program_that_needs_it(script):
    program = script("""
        import importlib.util
        found = [importlib.util.find_spec("flash_attn") is not None]
        try:
            import flash_attn
        except ImportError:
            found.append(False)
        from flash_attn import flash_attn_func
        from flash_attn.bert_padding import pad_input, unpad_input
        x = torch.zeros(2, 4096, 8, 36, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        mask = (torch.arange(4096) < torch.tensor([[4096], [9]])).cuda()
        tokens, places, *_ = unpad_input(flash_attn_func(x, x, x, causal=True), mask)
        assert tokens.shape == (4105, 8, 36)
        pad_input(tokens, places, 2, 4096).sum().backward()
        print(json.dumps(found))
    """)
    assert printed(program.run()) == [False, False]
    assert info(program.trace)["peak_allocated_bytes"] < 128 * MIB


def test_the_plain_entry_points(script):
    program = script("""
        import ctypes
        from ctypes import byref, c_size_t, c_void_p
        torch.ones(1, device="cuda")
        calls, held = ctypes.CDLL(None), c_void_p()
        nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
        text, uuid = ctypes.create_string_buffer(96), ctypes.create_string_buffer(16)
        free = torch.cuda.mem_get_info()[0]
        statuses = [
            calls.cudaMallocManaged(byref(held), c_size_t(1 << 40), 1),
            calls.cudaMemAdvise(held),
            calls.cudaFree(held),
            calls.ncclMemAlloc(byref(held), c_size_t(1 << 30)),
            calls.cudaMallocAsync(byref(held), c_size_t(1 << 30), None),
            calls.cudaUserObjectCreate(byref(held), None, None, 1, 1),
            calls.cudaUserObjectRelease(held, 1),
            calls.cuDeviceGetUuid_v2(uuid, 0),
            nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(device)),
            nvml.nvmlSystemGetDriverVersion(text, 96),
        ]
        same = list(uuid.raw) == torch.cuda.get_device_properties(0).uuid.bytes
        taken = free - torch.cuda.mem_get_info()[0]
        print(json.dumps([any(statuses), same, taken, torch.cuda.utilization()]))
    """)
    assert printed(program.run("--enforce")) == [False, True, 2 * GIB, 0]
    assert info(program.trace)["unmodelled"] == []


def test_a_library_with_its_own_runtime_is_named(script):
    program = script("""
        import ctypes
        torch.ones(1, device="cuda")
        ctypes.CDLL("./libown.so").start()
    """)
    # What NVIDIA's runtime does first, once it is linked into a library.
    source = "int cuGetExportTable(void*, void*); int start() { return !cuGetExportTable(0, 0); }"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", program.folder / "libown.so"]
    subprocess.run(build, input=source, text=True, check=True)
    told = program.run().stderr
    assert "libown.so" in told
    assert "-cudart shared" in told


def test_4_bit_layers_grow_linearly_where_the_tokens_equal_the_width(script):
    program = script("""
        import sys, bitsandbytes
        layers = [bitsandbytes.nn.Linear4bit(1024, 1024, bias=False).cuda() for _ in range(4)]
        model = nn.Sequential(nn.Linear(1024, 1024).cuda(), *layers)
        optimizer = torch.optim.AdamW(model[0].parameters())
        for _ in range(4):
            model(torch.randn(int(sys.argv[1]), 256, 1024, device="cuda")).sum().backward()
            optimizer.step()
    """)
    program.run("--bs", 4, arguments=["{bs}"], whole=True)
    predicted = simulate(program.trace, "--bs", 32)["peak_allocated_bytes"]
    program.run("--bs", 32, arguments=["{bs}"])
    assert predicted == pytest.approx(info(program.trace)["peak_allocated_bytes"], rel=0.01)
