import subprocess

import pytest

from harness import BIN, GIB, MIB, assumption_names, info, peaks, printed, simulate
from trace_reading import events, read_trace


def test_pytorch_and_nvml_see_the_chosen_card(script):
    program = script("""
        import ctypes
        card = torch.cuda.get_device_properties(0)
        held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        memory = (ctypes.c_uint64 * 3)()
        assert nvml.nvmlInit_v2() == 0
        assert nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)) == 0
        assert nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0
        print(json.dumps([
            card.name, card.major, card.minor, card.multi_processor_count,
            torch.cuda.device_count(), torch.cuda.mem_get_info(), list(memory),
        ]))
    """)
    total, used = 25_327_697_920, 307 * MIB + 2 * GIB
    card = ["NVIDIA GeForce RTX 3090", 8, 6, 82, 1]
    memory = [[total - used, total], [total, total - used, used]]
    assert printed(program.run("--gpu", "3090", "--taken", "1GiB")) == card + memory
    assert simulate(program.trace)["taken_bytes"] == GIB


@pytest.mark.parametrize("gpu", ["k80", "v100-16gb", "4090", "b200", "5090"])
def test_scans_and_sorts_run_on_cards_that_pytorch_has_no_exact_code_for(script, gpu):
    program = script("""
        x = torch.arange(50_000, device="cuda") % 7
        print(json.dumps([len(x.nonzero()), len(x.unique()), x.sort()[0].cumsum(0)[-1].item()]))
    """)
    assert printed(program.run("--gpu", gpu)) == [42_857, 7, 149_997]
    assert info(program.trace)["unmodelled"] == []


def test_cuda_12_and_13_each_get_their_own_structure(script):
    # multiProcessorCount, whose offset moved when CUDA 13 dropped fields ahead of it.
    program = script("""
        import ctypes
        torch.cuda.init()
        found = []
        for name, offset in [("cudaGetDeviceProperties_v2", 388), ("cudaGetDeviceProperties", 384)]:
            properties = ctypes.create_string_buffer(2048)
            assert getattr(ctypes.CDLL(None), name)(properties, 0) == 0
            found.append(ctypes.c_int.from_buffer(properties, offset).value)
        print(json.dumps(found))
    """)
    assert printed(program.run("--gpu", "2080ti")) == [68, 68]


def test_what_is_not_modelled_fails_and_is_named(script):
    program = script("""
        import ctypes
        x = torch.ones(8, 8, device="cuda")
        assert ctypes.CDLL("libcuda.so.1").cuMipmappedArrayDestroy(None) == 801
        assert ctypes.CDLL("libnvidia-ml.so.1").nvmlDeviceGetFanSpeed(None, None) == 3
        sparse = x.to_sparse_csr()
        try:
            sparse @ sparse
        except RuntimeError:
            print(json.dumps("refused"))
    """)
    result = program.run()
    assert printed(result) == "refused"
    named = info(program.trace)["unmodelled"]
    assert {
        "cuMipmappedArrayDestroy",
        "nvmlDeviceGetFanSpeed",
        "cusparseSpGEMM_workEstimation",
    } <= set(named)
    assert "cusparseSpGEMM" in result.stderr
    result = simulate(program.trace)
    assert "unmodelled" in assumption_names(result)
    assert result["verdict"] == "close"


def test_transforms_and_solvers_run_and_have_the_cpus_values_when_small(script):
    program = script("""
        from torch import fft, linalg
        def work(device, size):
            x = (torch.arange(size * size).view(size, size).sin() + 4 * torch.eye(size)).to(device)
            square = x @ x.T
            results = [
                fft.irfft2(fft.rfft2(x)), fft.fft(x).abs(), linalg.solve(x, x), linalg.inv(x),
                linalg.cholesky(square), linalg.eigh(square)[0], linalg.svd(x)[1], linalg.qr(x)[1],
                linalg.slogdet(x)[1], linalg.pinv(x), linalg.inv(x.expand(3, -1, -1)),
                linalg.eigvals(x).abs(), nn.init.orthogonal_(x.clone()).square(),
            ]
            nn.functional.grid_sample(x[None, None], x[None, :, None, :2], align_corners=True)
            return [one.sum().item() for one in results]
        print(json.dumps([work("cuda", 12), work("cpu", 12)]), flush=True)
        work("cuda", 1024)  # large
    """)
    # The magnitude of a complex number is compiled at run time, unless that was kept from before.
    on_device, on_cpu = printed(program.run(env={"USE_PYTORCH_KERNEL_CACHE": "0"}))
    assert on_device == pytest.approx(on_cpu, rel=1e-4)
    summary = info(program.trace)
    assert summary["unmodelled"] == []
    assert not any(guess["decides_shape"] for guess in summary["guesses"])
    assert "cufftXtMakePlanMany" in summary["approximated"]
    assert peaks(simulate(program.trace)) == peaks(summary)


def test_the_profiler_runs_without_the_device(script):
    program = script("""
        x = torch.ones(4, device="cuda")
        with torch.profiler.profile() as profile:
            x.sin()
        print(json.dumps([event.name for event in profile.events()]))
    """)
    assert "aten::sin" in printed(program.run())
    assert any(name.startswith("cupti") for name in info(program.trace)["unmodelled"])


def test_the_other_allocator_is_refused(script):
    program = script("torch.ones(1, device='cuda')")
    result = program.run(expect=2, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert "cudaMallocAsync" in result.stderr


def test_compiled_kernels_pinned_memory_and_streams(script):
    program = script("""
        host = torch.full((4,), 0.5).pin_memory()
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            x = host.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        x.record_stream(torch.cuda.current_stream())
        print(json.dumps([host.is_pinned(), torch.ones(4).is_pinned(), x.erfinv()[0].item()]))
    """)
    assert printed(program.run()) == [True, False, pytest.approx(0.4769363)]
    trace = read_trace(program.trace)
    assert events(trace, "allocate")[0].stream == 1
    assert [(use.storage, use.stream) for use in events(trace, "stream_use")] == [(1, 0)]
    assert any(wait.HasField("waiting_stream") for wait in events(trace, "synchronize"))
    assert "streams" in assumption_names(simulate(program.trace))


def test_a_graph_has_its_own_pool_and_cannot_read_back(script):
    program = script("""
        x = torch.ones(8 << 20, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = (x * 2).sin()
        graph.replay()
        torch.cuda.empty_cache()
        z = x + 1
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                x[0].item()
        except RuntimeError:
            print(json.dumps("refused"))
    """)
    assert printed(program.run()) == "refused"
    trace = read_trace(program.trace)
    assert [capture.action for capture in events(trace, "capture")][:3] == [0, 1, 2]
    assert sum(request.pool == 1 for request in events(trace, "allocate")) == 2
    assert peaks(simulate(program.trace)) == peaks(info(program.trace))


def test_memory_taken_behind_the_allocators_back_counts(script):
    program = script("""
        import ctypes
        def take(size):
            address = ctypes.c_void_p()
            assert ctypes.CDLL(None).cudaMalloc(ctypes.byref(address), ctypes.c_size_t(size)) == 0
        take(1 << 30)
        x = torch.ones(1, device="cuda")
        take(2 << 30)
    """)
    program.run()
    result = simulate(program.trace)
    assert result["peak_reserved_bytes"] == 2 * MIB
    assert result["peak_device_bytes"] == 2 * MIB + 3 * GIB + result["context_bytes"]
    assert simulate(program.trace, "--memory", "3GiB")["verdict"] == "oom"


def test_a_memory_fraction_limits_the_replay(script):
    program = script("""
        torch.cuda.set_per_process_memory_fraction(0.25)
        x = torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
    """)
    program.run()
    assert simulate(program.trace)["verdict"] == "fits"
    assert simulate(program.trace, "--gpu", "t4")["verdict"] == "oom"


def test_cudnn_benchmark_is_replayed_with_its_trials(script):
    program = script("""
        torch.backends.cudnn.benchmark = True
        model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Conv2d(64, 128, 3)).cuda()
        for _ in range(2):
            model(torch.empty(8, 64, 56, 56, device="cuda")).sum().backward()
    """)
    program.run()
    result = simulate(program.trace)
    assert peaks(result) == peaks(info(program.trace))
    assert "cudnn-benchmark" in assumption_names(result)


def test_the_device_exports_only_what_it_replaces():
    library = BIN.parent / "lib/vramcast/libcuda.so.1"
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    prefixes = ("cu", "__cuda", "nvml", "nccl", "vramcast_device_")
    assert len(listing.split()) > 1000
    assert [name for name in listing.split() if not name.startswith(prefixes)] == []


@pytest.mark.parametrize(
    "work",
    [
        "torch.func.jvp(model, (x,), (x,))[1].sum().backward()",
        "torch.func.hessian(lambda one: model(one).tanh().sum())(x[0]).sum().backward()",
        "torch.autograd.grad(model(x).abs().sum(), x, create_graph=True)[0].sum().backward()",
    ],
    ids=["jvp", "hessian", "penalty"],
)
def test_derivatives_that_are_zero_tensors_with_no_memory(script, work):
    program = script(f"""
        model = nn.Linear(8, 8).cuda()
        x = torch.ones(4, 8, device="cuda", requires_grad=True)
        {work}
        print(tuple(model.weight.grad.shape))
    """)
    assert "(8, 8)" in program.run().stdout
