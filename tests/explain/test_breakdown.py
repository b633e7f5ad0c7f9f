"""The peak, taken apart."""

import pytest

from harness import (
    DATA,
    MIB,
    SAMPLE,
    answer,
    assumption_names,
    info,
    needs_data,
    recordings,
    refusal,
    run,
    simulate,
)

LAYERS = """
    import sys
    model = nn.Sequential(
        nn.Linear(1024, 4096, bias=False), nn.ReLU(), nn.Linear(4096, 1024, bias=False)
    ).cuda()  # weights
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    while True:
        batch = torch.empty(int(sys.argv[1]), 1024).cuda()
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
"""


def assert_adds_up(explained, simulated):
    allocated = explained["peak_allocated_bytes"]
    assert allocated == simulated["peak_allocated_bytes"]
    assert sum(explained["categories"].values()) == allocated
    for table in ("modules", "operators", "lines"):
        assert sum(one["bytes"] for one in explained[table]) == allocated
    assert min(explained["overheads"].values()) >= 0
    assert allocated + sum(explained["overheads"].values()) == simulated["peak_device_bytes"]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--gpu 2080ti --bs 8",
        "--gpu 2080ti --bs 64",
        "--amp bf16 --checkpoint every:1",
        "--cuda-graphs alternate",
        "--parallel fsdp --world 4",
        "--parallel dp --world 2",
        "--alloc-conf expandable_segments:True",
    ],
)
def test_it_adds_up_exactly(flags):
    assert_adds_up(answer("explain", SAMPLE, *flags.split()), simulate(SAMPLE, *flags.split()))


@pytest.mark.parametrize("recording", recordings("snapshots"))
def test_a_snapshot_adds_up_too(recording):
    path = DATA / recording["file"]
    assert_adds_up(answer("explain", path), simulate(path))


def test_each_category_is_what_the_shapes_say(script):
    program = script(LAYERS)
    program.run("--bs", 8192, arguments=[8192])
    explained = answer("explain", program.trace)
    assert explained["peak_allocated_bytes"] == info(program.trace)["peak_allocated_bytes"]
    found = {name: size / MIB for name, size in explained["categories"].items()}
    # In ReLU's backward pass: its output, a gradient on either side, and the second weight's.
    expected = {"parameters": 32, "optimizer_state": 32, "gradients": 16, "inputs": 32}
    expected |= {"activations": 128, "temporaries": 256}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.01)
    holders = {(one["shape"], one["holder"]) for one in explained["tensors"]}
    assert ("Float[8192,4096]", "autograd, for aten::relu") in holders
    assert ("Float[4096,1024]", "the model, as 0.weight") in holders
    lines = {one["source"]: one["bytes"] for one in explained["lines"]}
    assert lines[program.line_of("# weights")] == 32 * MIB

    program.run("--bs", 20000, arguments=[20000])
    expected = explained["fixed_bytes"] + 20000 * explained["sample_bytes"]
    assert info(program.trace)["peak_allocated_bytes"] == pytest.approx(expected, rel=0.01)


def test_the_fixed_cost_has_the_optimizers_state_whichever_step_has_most_labels():
    explained = answer("explain", SAMPLE)
    state = sum(explained["categories"][name] for name in ("parameters", "optimizer_state"))
    assert explained["fixed_bytes"] == pytest.approx(state, rel=0.01)
    expected = explained["fixed_bytes"] + 128 * explained["sample_bytes"]
    larger = simulate(SAMPLE, "--bs", 128, "--memory", "1TiB")
    assert larger["peak_allocated_bytes"] == pytest.approx(expected, rel=0.01)


def test_what_a_checkpoint_holds_is_an_activation(script):
    program = script("""
        from torch.utils.checkpoint import checkpoint
        model = nn.Sequential(*(one for _ in range(8) for one in (nn.Linear(256, 256), nn.ReLU())))
        batch = torch.empty(65536, 256, device="cuda")
        checkpoint(model.cuda(), batch, use_reentrant=False).sum().backward()
    """)
    program.run()
    assert answer("explain", program.trace)["categories"]["activations"] >= 7 * 64 * MIB


@needs_data
def test_a_profile_is_not_said_to_know_what_its_tensors_are_for():
    explained = answer("explain", DATA / "kineto/v100-resnet50-train-mem.pt.trace.json.gz")
    assert explained["categories"]["other"] == explained["peak_allocated_bytes"]
    assert {one["holder"] for one in explained["tensors"]} == {None}
    assert "import" in assumption_names(explained)


def test_buckets_and_graph_pools_are_named(traces):
    weights = answer("explain", SAMPLE)["categories"]["parameters"]
    predicted = answer("explain", SAMPLE, "--parallel", "ddp", "--world", 2)
    real = answer("explain", traces("yolov3", 16, "--world", 2))
    for one in (predicted, real):
        assert one["categories"]["communication"] == pytest.approx(weights, rel=0.03)
        assert one["overheads"]["libraries"] > 0
    assert answer("explain", SAMPLE)["overheads"]["graph_pools"] == 0
    graphed = answer("explain", SAMPLE, "--cuda-graphs", "alternate")
    assert graphed["overheads"]["graph_pools"] > 0.5 * graphed["peak_allocated_bytes"]


def test_it_says_when_no_batch_can_fit():
    """Case C: another library has taken most of the card."""
    flags = (SAMPLE, "--memory", "6GiB", "--taken", "4.7GiB")
    assert answer("explain", *flags)["max_batch"] == 0
    assert "A smaller batch cannot help" in run("vramcast", "explain", *flags).stdout[:700]
    assert "cannot help" not in run("vramcast", "explain", *flags[:3]).stdout


def test_lists_are_for_simulate():
    assert "one card" in refusal("vramcast", "explain", SAMPLE, "--bs", "8,16")
