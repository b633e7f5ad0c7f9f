"""Weights take no host memory until they are read there, and then have their values."""

import pytest

from bare_models import LLAMA_1B, LLAMA_70B, write_model
from fine_tuning_runs import NF4, fine_tune
from harness import GIB, info, printed, simulate

HOST = """
        def host():
            lines = open("/proc/self/status").read().splitlines()
            return next(int(one.split()[1]) >> 10 for one in lines if one.startswith("RssAnon"))
        start = host()
"""


def test_a_model_that_is_built_cast_and_moved_takes_none(script):
    program = script(f"""{HOST}
        import copy
        class Experts(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.randn(64, 2048, 2048) * 0.02)
        layers = [nn.Linear(4096, 4096) for _ in range(32)]
        for one in layers:
            nn.init.trunc_normal_(one.weight, std=0.02)
        model = nn.Sequential(*layers, Experts())
        twin = copy.deepcopy(model).bfloat16()
        most = host()
        model.cuda(), twin.cuda()
        print(json.dumps(max(most, host()) - start))
    """)
    assert printed(program.run()) < 600  # of 4,608 MiB


def test_what_is_read_on_the_cpu_is_what_was_put_off(script):
    program = script("""
        spent = nn.Linear(8192, 8191)
        layer = nn.Linear(2048, 1024)
        with torch.no_grad():
            nn.init.normal_(layer.weight, mean=3, std=0.5)
            before = layer.weight.clone()
            half = layer.weight.half()
            layer.weight[5].zero_()
            layer.weight.mul_(torch.full((2048,), 2.0))
            joined = torch.cat([before, layer.weight])
        data = torch.randn(1024, 1024)
        torch.ones(1, device="cuda")
        expected = 2 * before.numpy()
        expected[5] = 0
        print(json.dumps({
            "moments": [before.mean().item(), before.std().item(), float(data.numpy().std())],
            "same": [
                bool((layer.weight.detach().numpy() == expected).all()),
                torch.equal(half, before.half()),
                joined[1024:].tolist() == expected.tolist(),
            ],
        }))
    """)
    found = printed(program.run())
    assert found["moments"] == pytest.approx([3, 0.5, 1], abs=0.01)
    assert found["same"] == [True] * 3


def test_what_is_kept_holds_real_weights(script):
    program = script("""
        layers = [nn.Linear(8192, 4096) for _ in range(3)]
        torch.save(layers[-1].weight[:4].clone(), "start.pt")
        torch.ones(1, device="cuda")
        print(json.dumps(torch.load("start.pt").abs().mean().item()))
    """)
    assert printed(program.run("--keep", "start.pt")) == pytest.approx(8192**-0.5 / 2, rel=0.05)


def test_real_weights_keep_their_values_through_a_cast(script):
    program = script("""
        from transformers import AutoModelForCausalLM, LlamaConfig
        config = LlamaConfig(num_hidden_layers=1, hidden_size=1024, intermediate_size=512)
        model = AutoModelForCausalLM.from_config(config)
        model.lm_head.weight.data.copy_(torch.arange(1024.0).expand(32000, -1))
        model.save_pretrained("saved")
        loaded = AutoModelForCausalLM.from_pretrained("saved", dtype=torch.float16)
        torch.ones(1, device="cuda")
        print(json.dumps(loaded.lm_head.weight[31999, -3:].tolist()))
    """)
    assert printed(program.run()) == [1021, 1022, 1023]


@pytest.mark.parametrize("elements", [1 << 17, 1 << 13])
def test_many_small_tensors_keep_to_the_budget(script, elements):
    program = script(f"""{HOST}
        held = [torch.zeros({elements}, device="cuda") + 1 for _ in range((1 << 29) // {elements})]
        labels = torch.arange(1 << 20, device="cuda")
        print(json.dumps([host() - start, (labels % 4 == 0).sum().item()]))
    """)
    taken, count = printed(program.run())
    assert taken < 1024  # of 2,048 MiB
    assert count == 1 << 18


def test_adapting_absent_weights_on_the_cpu_takes_none(script):
    program = script(f"""
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained("model")
        {HOST}
        model.resize_token_embeddings(128264)
        model = get_peft_model(model, LoraConfig(use_dora=True, target_modules="all-linear"))
        print(json.dumps(host() - start))
        model.cuda()
    """)
    write_model(program.folder / "model", **LLAMA_1B)
    assert printed(program.run()) < 600  # of 2,357 MiB


def test_the_state_of_8_bit_adam_takes_none(script):
    program = script(f"""
        import bitsandbytes
        layers = [nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(24)]
        {HOST}
        optimizer = bitsandbytes.optim.AdamW8bit(nn.Sequential(*layers).parameters())
        sum(one(torch.ones(8, 4096, device="cuda")).sum() for one in layers).backward()
        optimizer.step()
        print(json.dumps(host() - start))
    """)
    assert printed(program.run()) < 150  # of 768 MiB


@pytest.mark.parametrize("how", ["fsdp", "zero2", "zero3"])
def test_offloaded_state_takes_none(tmp_path, how):
    flags = f"--steps 2 --host-memory 2GiB --world 2 --parallel {how} --offload"
    trace = fine_tune(tmp_path, "trainer.py", flags=flags, sizes=LLAMA_1B)
    assert simulate(trace)["verdict"] == "fits"
    summary = info(trace)
    assert summary["steps"] == 2
    assert summary["peak_allocated_bytes"] < 6 * GIB  # Adam's half alone is 4.6, beside 2.3 or more


@pytest.mark.afresh
def test_a_70b_qlora_script_traces_in_under_3_gib(tmp_path):
    settings = {"lora": 16, "bnb": NF4, "trainer": {"gradient_checkpointing": True}}
    trace = fine_tune(tmp_path, "trainer.py", settings, "--host-memory 3GiB", LLAMA_70B, whole=True)
    assert 40 * GIB < info(trace)["peak_allocated_bytes"] < 48 * GIB


def test_weights_that_are_saved_and_loaded_again_are_the_same(script):
    program = script("""
        import pickle
        from safetensors.torch import load_file, save_file
        spent = nn.Linear(8192, 8191)
        layers = [nn.Linear(1024, 1024) for _ in range(3)]
        torch.save(layers[0].state_dict(), "a.pt")
        save_file(layers[1].state_dict(), "b.safetensors")
        again = [torch.load("a.pt"), load_file("b.safetensors")]
        again.append(pickle.loads(pickle.dumps(layers[2])).state_dict())
        torch.ones(1, device="cuda")
        same = [torch.equal(one["weight"], old.weight) for one, old in zip(again, layers)]
        print(json.dumps([same, again[0]["weight"].std().item()]))
    """)
    assert printed(program.run()) == [[True] * 3, pytest.approx(3072**-0.5, rel=0.01)]
