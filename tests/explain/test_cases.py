"""Published problems, each of which the first lines must answer."""

import pytest

from harness import GIB, answer, run


def first_lines(*arguments, count=12):
    return "\n".join(run("vramcast", *arguments).stdout.splitlines()[:count])


def test_amp_writes_out_an_expanded_buffer(script):
    """pytorch/pytorch#85698"""
    program = script("""
        table = torch.empty(41292, 64, device="cuda")
        weights = torch.empty(1024, 64, 1, device="cuda", requires_grad=True)
        with torch.autocast("cuda"):
            result = torch.bmm(table.expand(1024, -1, -1), weights)
    """)
    program.run()
    text = first_lines("explain", program.trace)
    assert f"cast-broadcast: 5.04 GiB at {program.line_of('bmm')}" in text
    assert "AMP makes this worse" in text


def test_adam_has_the_peak_of_a_large_vit_at_batch_one(traces):
    """PyTorch's tutorial on stepping in backward measured 1.2 GB of temporaries."""
    trace = traces("torchvision:vit_l_16 --optimizer adam", 1)
    text = first_lines("explain", trace)
    assert "optimizer phase" in text
    assert "fused=True" in text
    assert answer("explain", trace)["findings"][0]["bytes"] == pytest.approx(1.2e9, rel=0.03)


def test_an_old_output_keeps_its_input(script):
    """Hugging Face's post on memory in training."""
    program = script("""
        model = nn.Linear(10_000, 50_000, device="cuda")
        for _ in range(3):
            batch = torch.randn(5_000, 10_000, device="cuda")
            result = model(batch)
    """)
    program.run()
    text = first_lines("explain", program.trace)
    assert f"stale-outputs: 1.12 GiB at {program.line_of('model(batch)')}" in text
    assert "Float[5000,10000]" in text
    assert "gradients-on" in {one["id"] for one in answer("explain", program.trace)["findings"]}


@pytest.mark.parametrize("traced_on", ["a100-40gb", "t4"])
def test_attention_falls_back_on_a_t4(script, traced_on):
    """As in huggingface/transformers#45776, but in bf16: this PyTorch has a kernel for fp16."""
    program = script("""
        query, key = (
            torch.empty(1, heads, 4096, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
            for heads in (32, 8)
        )
        attend = nn.functional.scaled_dot_product_attention
        attend(query, key, key, is_causal=True, enable_gqa=True).sum().backward()
    """)
    program.run("--gpu", traced_on)
    text = first_lines("explain", program.trace, "--gpu", "t4")
    assert "math backend" in text
    assert "quadratic" in text
    assert "Use fp16" in text
    assert answer("explain", program.trace, "--gpu", "t4")["findings"][0]["bytes"] > 2 * GIB
    if traced_on != "t4":
        assert answer("explain", program.trace)["findings"] == []


def test_why_the_smaller_model_needs_more(traces):
    """Case B, with the two backbones."""
    small = traces("timm:tf_efficientnet_b4 --size 512", 4)
    large = traces("yolov3 --amp fp16", 16)
    difference = answer("diff", large, small)
    assert difference["categories"]["parameters"]["change"] < 0
    sample = difference["sample"]
    assert sample["categories"]["activations"]["change"] > 0.8 * sample["bytes"]["change"] > 0
    text = first_lines("diff", large, small, count=8)
    assert "Mostly saved activations" in text
    assert "Autocast is off in b" in text
    assert "The largest batch" in text
    assert difference["max_batch"]["b"] < difference["max_batch"]["a"]
