"""What else is on the card: CUDA's own code, a desktop, and Windows' spill."""

import pytest

from harness import GIB, MIB, SAMPLE, assumption_names, refusal, run, simulate

BLOCKS = """
    import sys
    blocks = [torch.empty(1 << 30, dtype=torch.uint8, device="cuda") for _ in range(3)]
    if "solve" in sys.argv:
        torch.linalg.cholesky_ex(torch.empty(64, 64, device="cuda"))
"""


def test_contexts_that_were_measured_on_an_a100():
    """stas00/ml-engineering: 481 MiB lazily, and 1,823 under CUDA 11.3, before any library ran."""
    lazy = simulate(SAMPLE)
    old, eager = simulate(SAMPLE, "--cuda", "11.3"), simulate(SAMPLE, "--module-loading", "EAGER")
    assert (old["context_bytes"] - lazy["context_bytes"]) / MIB == pytest.approx(1823 - 481, abs=2)
    assert (
        lazy["context_bytes"] + (942 - 481) * MIB < eager["context_bytes"] <= old["context_bytes"]
    )
    more = old["context_bytes"] - lazy["context_bytes"]
    assert old["peak_device_bytes"] - lazy["peak_device_bytes"] == more
    assert lazy["margin_bytes"] - old["margin_bytes"] == pytest.approx(more, abs=2 * MIB)
    assert "loaded-code" in assumption_names(old) - assumption_names(lazy)
    assert simulate(SAMPLE, "--cuda", "11.8")["context_bytes"] == lazy["context_bytes"]


def test_the_traced_loading_and_libraries_count(script):
    program = script(BLOCKS)
    program.run(env={"CUDA_MODULE_LOADING": "EAGER"})
    eager, lazy = simulate(program.trace), simulate(program.trace, "--module-loading", "lazy")
    assert eager["context_bytes"] - lazy["context_bytes"] == (942 - 481) * MIB
    assert eager["taken_bytes"] == 0
    program.run(arguments=["solve"])
    assert simulate(program.trace)["context_bytes"] == lazy["context_bytes"] + 96 * MIB


def test_verify_runs_on_the_same_machine(script):
    program = script(BLOCKS)
    program.run()
    flags = (program.trace, "--memory", "4GiB", "--verify")
    assert simulate(*flags)["verified"]["fits"]
    assert not simulate(*flags, "--cuda", "11.3")["verified"]["fits"]
    assert simulate(*flags, "--cuda", "11.3", "--spill", "1GiB")["verified"]["fits"]


def test_a_display_takes_its_share_and_widens_the_band():
    bare, shared = simulate(SAMPLE, "--gpu", "3060"), simulate(SAMPLE, "--gpu", "3060", "--display")
    assert shared["taken_bytes"] == 793 * MIB
    assert shared["range_bytes"] == bare["range_bytes"]  # it is no part of the process
    desktop, stated = (
        simulate(SAMPLE, "--gpu", "3060", "--max-batch", *flags)
        for flags in (["--display"], ["--taken", "793MiB"])
    )
    assert desktop["max_batch"] == stated["max_batch"]
    assert desktop["safe_batch"] < stated["safe_batch"]


def test_a_job_spills_until_the_host_memory_ends_too():
    flags = (SAMPLE, "--gpu", "2060", "--spill")
    assert simulate(SAMPLE, "--gpu", "2060")["verdict"] == "oom"
    spilling = simulate(*flags, "16GiB")
    assert spilling["verdict"] == "fits"
    assert (
        spilling["spilled_bytes"]
        == spilling["peak_device_bytes"] - spilling["capacity_bytes"]
        > GIB
    )
    assert spilling["step_ms"] > 2 * simulate(SAMPLE, "--gpu", "2060")["step_ms"]
    assert spilling["step_range_ms"][1] is None
    assert "does not fit the card itself" in run("simulate", *flags, "16GiB").stdout
    assert simulate(*flags, "16GiB", "--bs", 64)["verdict"] == "oom"
    assert simulate(*flags, "16GiB", "--bs", 4)["spilled_bytes"] == 0


def test_the_driver_spills_before_pytorch_would_flush():
    flags = (SAMPLE, "--memory", "9.5GiB")
    assert simulate(*flags)["oom"] is None
    assert simulate(*flags, "--spill", "8GiB")["spilled_bytes"] > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cuda twelve", "--cuda takes a version"),
        ("--module-loading soon", "lazy or eager"),
        ("--cuda 11.3 --module-loading lazy", "came with 11.7"),
        ("--spill lots", "--spill"),
    ],
)
def test_refusals(flags, cause):
    assert cause in refusal("simulate", SAMPLE, *flags.split())


def test_any_plan_may_win_under_cudnn_benchmark(script):
    program = script("""
        import sys
        torch.backends.cudnn.benchmark = "benchmark" in sys.argv
        torch.backends.cudnn.benchmark_limit = 2
        model = nn.Conv2d(64, 64, 3).cuda()
        for _ in range(3):
            model(torch.empty(64, 64, 128, 128, device="cuda")).sum().backward()
    """)

    def width(*arguments):
        program.run(arguments=arguments)
        result = simulate(program.trace)
        assert ("cudnn-benchmark" in assumption_names(result)) == bool(arguments)
        return result["range_bytes"][1] - result["range_bytes"][0]

    # A copy of the input alone, which some plans make and others do not, is 256 MiB.
    assert width("benchmark") > width() + 256 * MIB
