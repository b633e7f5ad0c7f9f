"""Kernels that are not PyTorch's own, narrow types, and collectives, against what was measured."""

import json

import pytest

from harness import ROOT, run, simulate

STEPS = """
    marker = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
    for _ in range(3):
        work()
        marker.step()
    """


def timed(script, source, *flags, asked=()):
    program = script(source + STEPS)
    program.run(*flags)
    return simulate(program.trace, *asked), program.trace


def product(script, left, work, gpu="h100"):
    source = f"""
    left = torch.empty(8192, 8192, device="cuda", dtype=torch.{left})
    one = torch.ones((), device="cuda")
    work = lambda: {work}"""
    return timed(script, source, "--gpu", gpu)[0]["time"]["compute_ms"]


def test_narrow_products_are_as_much_faster_as_on_an_h100(script):
    measured = json.loads((ROOT / "tests/gpu/h100/libraries/products.json").read_text())["real"]
    half = product(script, "bfloat16", "left @ left.t()")
    scaled = "torch._scaled_mm(left, left.t(), one, one, out_dtype=torch.bfloat16)"
    ratio = measured[-1]["bf16"] / measured[-1]["fp8"]
    assert half / product(script, "float8_e4m3fn", scaled) == pytest.approx(ratio, rel=0.15)


def test_a_4_bit_product_takes_as_long_as_the_arithmetic_of_a_dense_one(script):
    source = """
    import bitsandbytes as bnb
    rows, dense = (torch.empty(n, 8192, device="cuda", dtype=torch.bfloat16) for n in (256, 28672))
    packed, state = bnb.functional.quantize_4bit(dense, quant_type="nf4")
    work = lambda: """
    narrow, dense = (
        timed(script, source + work, "--gpu", "4090")[0]["step_ms"]
        for work in ("bnb.matmul_4bit(rows, packed.t(), state)", "rows @ dense.t()")
    )
    assert narrow == pytest.approx(dense, rel=0.15)


def test_a_compiled_kernel_takes_as_long_as_the_operator_that_moves_as_much(script):
    def memory_ms(work, *asked):
        source = f"""
    first, second = (torch.empty(64, 1 << 22, device="cuda") for _ in range(2))
    model = {work}
    work = lambda: model(first, second)"""
        result = timed(script, source, "--bs", 64, asked=asked)[0]
        assert result["samples_per_second"] > 0
        return result["time"]["memory_ms"]

    fused = "torch.compile(lambda a, b: (a + b).relu().sin() * a)"
    assert memory_ms(fused) == pytest.approx(memory_ms("torch.add"), rel=0.02)


def test_a_kernel_of_unknown_arithmetic_leaves_no_rate(script):
    source = """
    from torch.nn.attention.flex_attention import flex_attention
    heads = torch.empty(4, 8, 1024, 64, device="cuda", dtype=torch.bfloat16)
    attend = torch.compile(flex_attention)
    work = lambda: attend(heads, heads, heads)"""
    result, trace = timed(script, source, "--bs", 4)
    assert (result["samples_per_second"], result["step_range_ms"][1]) == (None, None)
    assert "samples/s" not in run("simulate", trace, expect=(0, 1)).stdout


@pytest.mark.parametrize(
    ("size", "machine", "measured_ms"),
    [
        (1 << 24, "--gpu h100", 0.122),
        (1 << 24, "--gpu l40s", 19.4),
        (1 << 30, "--gpu a100-40gb --nodes 2 --network 400Gbit/s", 52.2),
    ],
)
def test_an_all_reduce_of_eight_as_nccl_tests_timed_it(script, size, machine, measured_ms):
    source = f"""
    torch.distributed.init_process_group("nccl")
    data = torch.empty({size}, dtype=torch.uint8, device="cuda")
    work = lambda: torch.distributed.all_reduce(data)"""
    result = timed(script, source, "--world", 8, asked=machine.split())[0]
    assert result["time"]["collectives_ms"] == pytest.approx(measured_ms, rel=0.25)
