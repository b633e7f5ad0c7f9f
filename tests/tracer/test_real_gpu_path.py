"""The path that a real GPU takes, on a mock of one. tests/gpu/run is the test on hardware."""

import os

import pytest

from event_comparison import compare_events
from harness import BIN, GIB, MIB, ROOT, assumption_names, info, peaks, run, simulate
from trace_reading import events, read_trace

TRAINING = """
    import ctypes
    model = nn.Sequential(nn.Conv2d(32, 64, 3), nn.Flatten(), nn.Linear(64 * 30 * 30, 8)).cuda()
    ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1 << 30))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        model(torch.ones(16, 32, 32, 32, device="cuda")).relu().sum().backward()
        optimizer.step()
    torch.save(model.state_dict(), "last.pt")
"""


def machine_with(name, capacity=25_327_697_920, cupti=True):
    """The variables of a machine whose card is built like an RTX 3090."""
    libraries = [BIN.parent / f"lib/vramcast/{one}.so.1" for one in ("libcuda", "libnvidia-ml")]
    # PyTorch 2.6's own cuDNN would need a real card.
    spare = next(BIN.parent.glob("lib/*/site-packages/nvidia/cudnn/lib/libcudnn.so.9"))
    libraries.append(os.environ.get("VRAMCAST_CUDNN", spare))
    mock = [ROOT / "build/tests/unit/libmock_cupti.so"] if cupti else []
    card = (
        f"{capacity},{400 * MIB},1,86,82,1536,16,102400,101376,6291456,1695000,9751000,384,{name}"
    )
    return {
        "LD_PRELOAD": ":".join(map(str, mock + libraries)),
        "VRAMCAST_CARD": card,
        "VRAMCAST_GPU": "",
    }


def test_a_gpu_is_used_when_there_is_one_and_gives_the_same_trace_with_times(script):
    program, machine = script(TRAINING), machine_with("NVIDIA GeForce RTX 3090")
    program.run("--gpu", "3090", env=machine)
    assert info(program.trace)["virtual"]
    virtual = run("trace", "events", program.trace).stdout
    program.run(env=machine)
    summary = info(program.trace)
    assert (summary["virtual"], summary["gpu"]) == (False, "3090")

    real = run("trace", "events", program.trace).stdout
    compared = compare_events(real, virtual)
    assert compared["differing_events"] == 0
    assert compared["same_workspaces"] == compared["convolutions"] == 6
    assert compare_events(real.replace("aten::relu", "aten::gelu"), virtual)["differing_events"] > 0
    last_step = real.partition("step-end 2")[2]
    assert summary["step_kernel_ms"] == pytest.approx(
        last_step.count("kernel mock kernel ns=1000") / 1000
    )
    assert summary["step_kernel_ms"] > 0

    trace, answer = read_trace(program.trace), simulate(program.trace)
    assert events(trace, "external_bytes") == [GIB]
    assert trace.provenance.device.unavailable_bytes == 400 * MIB
    assert peaks(answer) == peaks(summary)
    assert "virtual-device" not in assumption_names(answer)
    assert "3090 in the catalogue" in run("vramcast", "doctor", env=machine).stdout


def test_a_whole_run_on_a_gpu_keeps_its_results(script):
    program = script(TRAINING)
    program.run("--steps", "all", env=machine_with("NVIDIA GeForce RTX 3090"))
    assert (program.folder / "last.pt").exists()


def test_a_capture_that_hands_back_no_graph(script):
    program = script("""
        import ctypes
        x = torch.ones(2, device="cuda")
        ctypes.CDLL(None).mock_capture_without_graph()
    """)
    program.run(env=machine_with("NVIDIA GeForce RTX 3090"))
    begin, end = events(read_trace(program.trace), "capture")
    assert (begin.action, end.action, end.graph) == (begin.BEGIN, end.END, begin.graph)


def test_a_card_outside_the_catalogue_and_no_cupti(script):
    program = script(TRAINING)
    result = program.run(env=machine_with("NVIDIA Z9", capacity=20 * GIB, cupti=False))
    assert "lacks kernels" in result.stderr
    answer = simulate(program.trace)
    assert (answer["gpu"], answer["capacity_bytes"], answer["verdict"]) == (
        "NVIDIA Z9",
        20 * GIB,
        "fits",
    )
    assert peaks(answer) == peaks(info(program.trace))
    assert simulate(program.trace, "--gpu", "t4")["gpu"] == "t4"
