"""The answers of `simulate`, mostly from the stored trace, which needs no PyTorch."""

import os
import shutil

import pytest

from harness import GIB, MIB, SAMPLE, assumption_names, refusal, run, simulate, sweep
from trace_reading import read_trace, write_trace

CONTRACT = """gpu batch verdict fits margin_bytes range_bytes capacity_bytes peak_allocated_bytes
peak_reserved_bytes peak_device_bytes step_ms max_batch safe_batch oom assumptions verified"""


def test_the_main_job_names_the_newest_trace(tmp_path):
    (tmp_path / "older.vtrace").write_text("")
    os.utime(tmp_path / "older.vtrace", (0, 0))
    shutil.copy(SAMPLE, tmp_path / "newer.vtrace")
    text = run("simulate", "--gpu", "2080ti", "--bs", 8, cwd=tmp_path).stdout
    assert text.startswith("newer.vtrace: yolov3 at batch 16")
    for word in ("fits: batch 8", "to spare", "allocated", "reserved", "device", "Assumptions"):
        assert word in text
    assert "3 optimizer steps, no validation" in text
    assert len(text.splitlines()) <= 24
    assert text == run("vramcast", "simulate", "--gpu=2080ti", "--bs=8", cwd=tmp_path).stdout


def test_json_has_the_contracts_fields():
    result = simulate(SAMPLE, "--gpu", "2080ti", "--bs", 8)
    assert set(CONTRACT.split()) <= set(result)
    assert (result["gpu"], result["batch"], result["fits"]) == ("2080ti", 8, True)
    assert result["capacity_bytes"] == 11_348_672_512
    assert result["peak_device_bytes"] == result["peak_reserved_bytes"] + result["context_bytes"]
    assert result["range_bytes"][0] < result["peak_device_bytes"] < result["range_bytes"][1]
    assert result["oom"] is result["verified"] is result["max_batch"] is None
    assert result["step_range_ms"][0] < result["step_ms"] < result["step_range_ms"][1]


def test_an_out_of_memory_says_where():
    arguments = [SAMPLE, "--gpu", "2080ti", "--bs", 32]
    result = simulate(*arguments)
    oom = result["oom"]
    assert (result["verdict"], oom["step"], oom["phase"]) == ("oom", 1, "forward")
    assert oom["module"].startswith("stages.")
    assert oom["operator"].startswith("aten::")
    assert "darknet.py:" in oom["source"]
    assert oom["free_bytes"] < oom["requested_bytes"]
    used = oom["reserved_bytes"] + result["context_bytes"]
    assert used + oom["free_bytes"] == result["capacity_bytes"]
    text = run("simulate", *arguments, expect=1).stdout
    assert all(oom[field] in text for field in ("module", "operator", "source"))


def test_a_failure_in_backward_is_traced_to_its_forward_line(script):
    program = script("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = nn.Embedding(1 << 20, 512, device="cuda")
            def forward(self, tokens):
                return self.table(tokens)  # lookup
        Net()(torch.zeros(4, dtype=torch.int64, device="cuda")).sum().backward()
    """)
    program.run()
    oom = simulate(program.trace, "--memory", "3GiB")["oom"]
    assert (oom["phase"], oom["module"]) == ("backward", "table (Embedding)")
    assert (oom["source"], oom["requested_bytes"]) == (program.line_of("# lookup"), 2 * GIB)


def test_the_margin_is_the_capacity_that_can_go():
    roomy = simulate(SAMPLE)
    smallest = roomy["capacity_bytes"] - roomy["margin_bytes"]
    verdicts = {}
    for change in (-GIB, -2 * MIB, 0, GIB):
        result = simulate(SAMPLE, "--memory", smallest + change)
        verdicts[change] = (result["verdict"], result["oom"] is None, result["margin_bytes"] >= 0)
    assert verdicts == {
        -GIB: ("oom", False, False),
        -2 * MIB: ("close", False, False),
        0: ("close", True, True),
        GIB: ("fits", True, True),
    }
    run("simulate", SAMPLE, "--memory", smallest, expect=1)
    assert simulate(SAMPLE, "--taken", "2GiB")["margin_bytes"] == roomy["margin_bytes"] - 2 * GIB


def test_lists_make_a_sweep_that_always_succeeds():
    arguments = [SAMPLE, "--gpu", "t4, NVIDIA GeForce RTX 2060", "--bs", "8", "--bs", "64,"]
    found = [(one["gpu"], one["batch"], one["verdict"]) for one in sweep(*arguments)]
    assert found == [("t4", 8, "fits"), ("t4", 64, "oom"), ("2060", 8, "fits"), ("2060", 64, "oom")]
    assert run("simulate", *arguments).stdout.count(" oom ") == 2
    assert len(sweep(SAMPLE, "--gpu", "all", env={"VRAMCAST_CUDNN": "/nowhere"})) == 115


def test_when_no_batch_fits():
    arguments = [SAMPLE, "--memory", "1GiB", "--max-batch"]
    assert (simulate(*arguments)["max_batch"], simulate(*arguments)["safe_batch"]) == (0, 0)
    assert "No batch size fits" in run("simulate", *arguments, expect=1).stdout


def test_workspaces_are_asked_once_then_cached_or_else_estimated(tmp_path):
    arguments = [SAMPLE, "--gpu", "2080ti", "--bs", 8]
    cache = {"VRAMCAST_CACHE": str(tmp_path)}
    without = {**cache, "VRAMCAST_CUDNN": "/nowhere"}
    assert "workspaces-estimated" in assumption_names(simulate(*arguments, env=without))
    asked = simulate(*arguments, env=cache)
    assert "workspaces-estimated" not in assumption_names(asked)
    assert simulate(*arguments, env=without) == asked

    (cached,) = (tmp_path / "workspaces").iterdir()
    cached.write_bytes(cached.read_bytes()[:100])
    assert simulate(*arguments, env=cache) == asked
    broken = {"VRAMCAST_CACHE": "/proc/nowhere", "VRAMCAST_CUDNN": str(SAMPLE)}
    assert "workspaces-estimated" in assumption_names(simulate(*arguments, env=broken))


def test_recomputed_convolutions_need_no_further_question_to_cudnn(tmp_path):
    arguments = [SAMPLE, "--gpu", "2080ti", "--bs", 8]
    cache = {"VRAMCAST_CACHE": str(tmp_path)}
    simulate(*arguments, env=cache)
    arguments += ["--checkpoint", "every:1"]
    without = simulate(*arguments, env={**cache, "VRAMCAST_CUDNN": "/nowhere"})
    assert "workspaces-estimated" not in assumption_names(without)
    assert without == simulate(*arguments)


@pytest.mark.parametrize("gpu", ["k80", "1080ti", "v100-16gb"])
def test_a_card_that_cudnn_dropped_is_estimated(gpu):
    (text,) = (one for one in simulate(SAMPLE, "--gpu", gpu)["assumptions"] if "estimated:" in one)
    assert "no longer supports" in text


def test_a_single_step_leaves_room_for_the_optimizers_state(traces):
    whole = simulate(traces("yolov3 --amp off", 16))
    one_step = simulate(traces("yolov3 --amp off", 16, "--steps", 1))
    assert "one-step" in assumption_names(one_step)
    state = 2 * 4 * 61_949_149
    assert one_step["margin_bytes"] > whole["margin_bytes"] + state / 2
    smallest = whole["capacity_bytes"] - whole["margin_bytes"]
    trace = traces("yolov3 --amp off", 16, "--steps", 1)
    assert simulate(trace, "--memory", smallest)["verdict"] == "close"


def test_a_command_runs_only_when_asked_and_is_shown_first(script, request):
    program = script("""
        with open("runs", "w") as pipe:
            pipe.write("x")
        nn.ReLU()(torch.empty(4, 1 << 20, device="cuda"))
    """)
    os.mkfifo(program.folder / "runs")  # what is written to a file would be held back
    runs = os.open(program.folder / "runs", os.O_RDONLY | os.O_NONBLOCK)
    request.addfinalizer(lambda: os.close(runs))
    program.run("--bs", 4)
    assert simulate(program.trace, "--bs", 8)["peak_allocated_bytes"] == 64 * MIB
    simulate(program.trace, "--max-batch")
    unverifiable = simulate(program.trace, "--bs", 8, "--verify")
    assert unverifiable["verified"] is None
    assert "not-verified" in assumption_names(unverifiable)
    assert "{bs}" in refusal("simulate", program.trace, "--bs", 8, "--retrace")
    assert os.read(runs, 9) == b"x"

    assert str(program.path) in run("simulate", program.trace, "--verify").stderr
    assert os.read(runs, 9) == b"x"
    program.path.write_text("raise KeyError('edited since')")
    assert "edited since" in run("simulate", program.trace, "--verify", expect=3).stderr


def test_a_trace_that_shows_no_batch_is_not_scaled(script):
    program = script("torch.ones(5, 5, device='cuda').sum()")
    program.run("--bs", 4)
    assert simulate(program.trace, "--gpu", "t4")["fits"]
    assert "cannot be scaled" in refusal("simulate", program.trace, "--bs", 8)
    assert "cannot be scaled" in refusal("simulate", program.trace, "--max-batch")


def test_retrace_finds_the_largest_batch_even_so(script):
    program = script("import sys; torch.empty(int(sys.argv[1]) << 28, device='cuda')")
    program.run("--bs", 2, arguments=["{bs}"])
    result = simulate(
        program.trace, "--gpu", "t4", "--memory", "3.5GiB", "--max-batch", "--retrace"
    )
    assert (result["max_batch"], result["safe_batch"]) == (3, 3)


def test_text_from_a_trace_stays_text(tmp_path):
    trace = read_trace(SAMPLE)
    trace.provenance.recipe.workload = b"\x1b]0;title\x07\xff\nfits: all"
    for module in trace.modules:
        module.path = b"\x1b[2J\xc2\x9b"
    path = tmp_path / "odd.vtrace"
    write_trace(path, trace)
    text = (
        run("simulate", path, "--memory", "4GiB", expect=1).stdout
        + run("trace", "info", path).stdout
    )
    assert all(character.isprintable() or character == "\n" for character in text)
    assert "\nfits" not in text
    assert simulate(path, "--memory", "4GiB")["oom"]["module"].startswith("\x1b[2J")
