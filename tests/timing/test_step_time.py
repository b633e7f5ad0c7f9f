"""What `simulate` says of time, for programs whose answer can be worked out by hand."""

import pytest

from harness import DATA, SAMPLE, assumption_names, info, needs_data, run, simulate, sweep

PARTS = ("compute_ms", "memory_ms", "launches_ms", "communication_ms")

# Eight products of 4096 x 4096 by 4096 x 4096 forward, and all but one of twice as many backward.
PRODUCTS = """
    import sys
    torch.backends.cuda.matmul.allow_tf32 = "tf32" in sys.argv
    with torch.device("cuda"):
        model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(8)))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        for _ in range(3 if "accumulate" in sys.argv else 1):
            with torch.set_grad_enabled("infer" not in sys.argv):
                loss = model(torch.empty(4096, 4096, device="cuda")).sum()
            if "infer" not in sys.argv:
                loss.backward()
        if "infer" not in sys.argv:
            optimizer.step()
            optimizer.zero_grad()
"""
PRODUCT_MS = 2 * 4096**3 / 19.5e9  # at an A100's peak
SLOWEST = 19.5 / 15.7  # the median of the large products that NeuSight measured on one


def test_products_are_bound_by_compute_and_tf32_speeds_them(script):
    program = script(PRODUCTS)
    program.run()
    plain = simulate(program.trace)
    assert plain["bound"] == "compute"
    assert 23 * PRODUCT_MS < plain["step_ms"] < SLOWEST * 23 * PRODUCT_MS
    assert plain["samples_per_second"] == pytest.approx(4096e3 / plain["step_ms"])
    program.run(arguments=["tf32"])
    assert 23 * PRODUCT_MS / 8 < simulate(program.trace)["step_ms"] < plain["step_ms"] / 4


@pytest.mark.parametrize(("mode", "products", "batches"), [("infer", 8, 1), ("accumulate", 69, 3)])
def test_a_step_is_the_last_pass_or_all_that_are_accumulated(script, mode, products, batches):
    program = script(PRODUCTS)
    program.run(arguments=[mode])
    result = simulate(program.trace)
    assert products * PRODUCT_MS < result["step_ms"] < SLOWEST * products * PRODUCT_MS
    assert result["samples_per_second"] == pytest.approx(batches * 4096e3 / result["step_ms"])


def test_elementwise_work_is_bound_by_memory_and_validation_is_no_part_of_it(script):
    program = script("""
        model = nn.Sequential(nn.PReLU(), *(nn.Tanh() for _ in range(20))).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        x = torch.empty(256, 1 << 18, device="cuda")
        for _ in range(3):
            with torch.no_grad():
                for _ in range(2):
                    model.eval()(x)
            model.train()(x).sum().backward()
            optimizer.step()
    """)
    program.run()
    result = simulate(program.trace)
    # Each tanh reads one tensor and writes one, and its gradient reads two.
    at_peak = 20 * 5 * 2**28 / 1555e6
    assert result["bound"] == "memory"
    assert at_peak < result["step_ms"] < 1.45 * at_peak


def test_graphs_gain_only_where_launches_bind(traces):
    trace = traces("torchvision:resnet50 --amp fp16", 16)
    small, large = sweep(trace, "--bs", "2,256")
    graphed = sweep(trace, "--bs", "2,256", "--cuda-graphs")
    assert (small["bound"], large["bound"]) == ("launches", "memory")
    assert graphed[0]["step_ms"] < small["step_ms"] / 3
    assert 0.85 * large["step_ms"] < graphed[1]["step_ms"] < large["step_ms"]


def test_the_parts_add_up_on_every_card():
    for result in sweep(SAMPLE, "--gpu", "all", env={"VRAMCAST_CUDNN": "/nowhere"}):
        low, high = result["step_range_ms"]
        assert 0 < low < result["step_ms"] < high
        assert sum(result["time"][part] for part in PARTS) == pytest.approx(result["step_ms"])


def test_the_text_has_the_time():
    result = simulate(SAMPLE, "--gpu", "t4")
    text = run("simulate", SAMPLE, "--gpu", "t4").stdout
    assert f"A step takes {result['step_ms']:.0f} ms" in text
    assert f"samples/s, bound by {result['bound']}" in text
    header, fits, too_large = run(
        "simulate", SAMPLE, "--gpu", "t4", "--bs", "16,64"
    ).stdout.splitlines()[2:5]
    assert header.split()[-4:] == ["step", "samples/s", "bound", "by"]
    assert fits.endswith(result["bound"])
    assert too_large.split()[-3:] == ["-"] * 3


def test_compiled_kernels_leave_the_time_bounded(script):
    program = script("""
        model = nn.Linear(64, 64).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        fused = torch.compile(lambda x: x.sin().cos())
        for _ in range(3):
            fused(model(torch.empty(8, 64, device="cuda"))).sum().backward()
            optimizer.step()
    """)
    program.run()
    result = simulate(program.trace)
    assert result["step_ms"] < result["step_range_ms"][1]
    assert "untimed-kernels" not in assumption_names(result)


@needs_data
def test_a_profile_has_its_measured_time_and_a_snapshot_has_none():
    profile = DATA / "kineto/v100-resnet50-train-mem.pt.trace.json.gz"
    own = simulate(profile)
    busy = own["time"]["compute_ms"] + own["time"]["memory_ms"] + own["time"]["input_copy_ms"]
    assert busy == pytest.approx(info(profile)["step_kernel_ms"], rel=0.05)
    assert simulate(profile, "--gpu", "t4")["step_ms"] > 2 * own["step_ms"]
    snapshot = simulate(DATA / "snapshots/lm-train-ctx100.pickle.gz")
    assert snapshot["step_ms"] is snapshot["bound"] is snapshot["time"] is None


LOOPS = """
    import sys
    with torch.device("cuda"):
        model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(3)))
    optimizers = [torch.optim.SGD(part.parameters()) for part in (model[:1], model[1:])]
    x = torch.empty(4096, 2048, device="cuda")

    def update():
        for optimizer in optimizers:
            optimizer.step()

    def two_losses():
        y = model(x)
        y.sum().backward(retain_graph=True)
        y.mean().backward()
        update()

    def accumulated():
        for _ in range(40):
            model(x).sum().backward()
        update()

    def replayed(graph=torch.cuda.CUDAGraph(), captured=[]):
        if not captured:
            model(x).sum().backward()
            with torch.cuda.graph(graph):
                captured.append(model(x).sum().backward())
        for _ in range(4):
            graph.replay()
        update()

    def ragged(sizes=[256, 4096, 4096]):
        model(x[: sizes.pop()]).sum().backward()
        update()

    def no_optimizer():
        model(x).sum().backward()

    for _ in range(3):
        globals()[sys.argv[1]]()
    torch.empty(16384, 16384, device="cuda").matrix_power(2)
"""


@pytest.mark.parametrize(
    ("loop", "products", "batches"),
    [
        ("two_losses", 13, 1),
        ("accumulated", 40 * 8, 40),
        ("replayed", 4 * 8, 4),
        ("ragged", 8, 1),
        ("no_optimizer", 8, 1),
    ],
)
def test_what_a_step_is(script, loop, products, batches):
    program = script(LOOPS)
    program.run("--bs", 4096, arguments=[loop])
    result = simulate(program.trace)
    assert result["time"]["compute_ms"] == pytest.approx(
        products * PRODUCT_MS / 4 * SLOWEST, rel=0.1
    )
    assert result["samples_per_second"] == pytest.approx(batches * 4096e3 / result["step_ms"])
    if loop != "ragged":
        quarter = simulate(program.trace, "--bs", 1024)["time"]["compute_ms"]
        assert quarter == pytest.approx(result["time"]["compute_ms"] / 4, rel=0.15)
    if loop == "accumulated":
        split = simulate(program.trace, "--accumulate", 2)
        assert split["samples_per_second"] == pytest.approx(result["samples_per_second"], rel=0.15)


@needs_data
def test_a_profiles_collectives_follow_the_link():
    profile = DATA / "kineto/v100-ddp-mem.pt.trace.json.gz"
    own, slow = simulate(profile), simulate(profile, "--link", "15GB/s")
    assert slow["time"]["collectives_ms"] == pytest.approx(
        10 * own["time"]["collectives_ms"], rel=0.02
    )
    assert own["step_range_ms"][1] > 330  # what its steps took
