"""What `simulate` says of snapshots and profiles."""

import json
import shutil

import pytest

from harness import (
    DATA,
    GIB,
    MIB,
    PROGRAMS,
    PYTHON,
    SAMPLE,
    assumption_names,
    info,
    needs_data,
    peaks,
    recordings,
    refusal,
    run,
    simulate,
    trace_command,
)
from reference_models import SAMPLE_WORKLOADS, STATED_ERRORS, TRACED_BATCH

EXPANDABLE = "expandable_segments:True"


@pytest.mark.parametrize("row", recordings("snapshots"))
def test_the_model_places_each_allocation_where_the_gpu_did(row):
    result = simulate(DATA / row["file"])
    count = int(dict(one.split(":") for one in row["actions"].split(",")).get("alloc", 0))
    assert result["replay"] == {"allocations": count, "same_address": count}
    assert result["peak_reserved_bytes"] == int(row["peak_reserved_bytes"])
    assert (result["verdict"], result["gpu"], result["capacity_bytes"]) == ("fits", None, None)
    held = sum(holder["bytes"] for holder in result["holders"])
    assert held == pytest.approx(int(row["peak_allocated_bytes"]), rel=0.005)


@needs_data
def test_a_flush_under_pressure_bounds_the_card():
    snapshot = DATA / "snapshots/nca2d-infer.pickle.gz"
    recorded = simulate(snapshot)
    least, most = recorded["recorded_room_bytes"]

    def reserved_with(room):
        memory = room + recorded["context_bytes"]
        return simulate(snapshot, "--memory", memory)["peak_reserved_bytes"]

    # Told of no flush, the model makes the recorded one by itself, on such a card and no larger.
    assert reserved_with(least) == reserved_with(most) == recorded["peak_reserved_bytes"]
    assert reserved_with(most + 1) == most + 1
    assert simulate(snapshot, "--gpu", "t4")["oom"]["source"].endswith(".py:200")


@pytest.mark.parametrize("row", recordings("kineto"))
def test_a_profile_answers_if_it_has_memory_events(row):
    profile = DATA / row["file"]
    if "cuda_memory:0," in row["actions"]:
        assert "profile_memory=True" in refusal("simulate", profile)
    elif not row["peak_reserved_bytes"]:
        assert simulate(profile)["verdict"] == "close"  # what came before is not known
    else:
        result = simulate(profile)
        allocated, reserved = int(row["peak_allocated_bytes"]), int(row["peak_reserved_bytes"])
        assert result["peak_allocated_bytes"] == pytest.approx(allocated, rel=0.01)
        assert result["range_bytes"][1] >= reserved + result["context_bytes"]
        assert simulate(profile, "--memory", allocated)["verdict"] != "fits"


@pytest.mark.parametrize("settings", ["", EXPANDABLE, "max_split_size_mb:40"])
def test_streams_pools_and_two_devices_from_mid_run(tmp_path, settings):
    command = [PYTHON, PROGRAMS / "recorded_requests.py", tmp_path, 8]
    trace_command(
        tmp_path, "--devices 2 --keep .", *command, env={"PYTORCH_CUDA_ALLOC_CONF": settings}
    )
    for stretch in range(8):
        result = simulate(tmp_path / f"{stretch}.pickle")
        truth = json.loads((tmp_path / f"{stretch}.json").read_text())
        assert result["replay"]["same_address"] == result["replay"]["allocations"] > 50
        assert [one["peak_reserved_bytes"] for one in result["devices"]] == truth["peaks"]


FRAGMENTING = """
    def take(mebibytes):
        return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")  # the request

    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        take(1200)
        pin = take(100)
        large = take(1500)
    finally:
        torch.cuda.memory._dump_snapshot("run.pickle")
"""


def test_a_snapshot_of_running_out_says_what_would_have_helped(script, tmp_path):
    program = script(FRAGMENTING)
    card = ["--gpu", "t4", "--memory", "2.5GiB", "--enforce"]
    program.run(*card, env={"PYTORCH_ALLOC_CONF": EXPANDABLE})
    cured = peaks(info(program.trace))
    program.run(*card, "--keep", "run.pickle", expect=3)
    snapshot = tmp_path / "run.pickle"

    result = simulate(snapshot)
    assert result["verdict"] == "oom"
    assert result["oom"] == simulate(program.trace)["oom"] | {"operator": None}
    room = int(2.5 * GIB) - simulate(program.trace)["context_bytes"]
    assert result["recorded_room_bytes"] == [room, room]

    # It gets past that request; what the program would have asked next, nothing can tell.
    changed = simulate(snapshot, "--alloc-conf", EXPANDABLE)
    assert (changed["verdict"], changed["oom"], peaks(changed)) == ("close", None, cured)
    assert changed["replay"] is None
    assert simulate(snapshot, "--alloc-conf", "roundup_power2_divisions:2")["verdict"] == "oom"
    assert simulate(snapshot, "--gpu", "t4")["verdict"] == "close"


def test_what_was_cached_before_the_recording_is_not_forgotten(script, tmp_path):
    script("""
        torch.empty(10 << 30, dtype=torch.uint8, device="cuda")
        torch.cuda.memory._record_memory_history(stacks="python")
        torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        torch.cuda.memory._dump_snapshot("run.pickle")
    """).run("--keep", "run.pickle")
    small = simulate(tmp_path / "run.pickle", "--memory", "8GiB")
    assert (small["verdict"], small["peak_reserved_bytes"]) == ("close", GIB)
    assert "mid-run" in assumption_names(small)
    assert simulate(tmp_path / "run.pickle", "--memory", "12GiB")["verdict"] == "fits"


def test_no_flush_is_counted_on_within_a_graph(script, tmp_path):
    program = script("""
        torch.cuda.memory._record_memory_history(stacks="python")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.empty(4 << 30, dtype=torch.uint8, device="cuda")
            graph.capture_begin()
            torch.zeros(4 << 30, dtype=torch.uint8, device="cuda")
            graph.capture_end()
        torch.cuda.memory._dump_snapshot("run.pickle")
    """)
    program.run("--keep", "run.pickle")
    assert simulate(tmp_path / "run.pickle", "--memory", "6GiB")["verdict"] == "oom"
    program.run("--memory", "6GiB", "--enforce", expect=3)


@pytest.mark.parametrize("workload", SAMPLE_WORKLOADS)
def test_another_card_from_a_snapshot_is_within_the_stated_error(workload, traces, tmp_path):
    """The trace's own answer asks cuDNN again, and is itself held against fresh traces."""
    trace, snapshot = traces(workload, TRACED_BATCH), tmp_path / "run.pickle"
    run("trace", "export", trace, "--to", "snapshot", "-o", snapshot)
    for gpu in ("t4", "3090", "h100"):
        ours, full = (
            result["capacity_bytes"] - result["margin_bytes"]
            for result in (simulate(one, "--gpu", gpu) for one in (snapshot, trace))
        )
        print(workload, gpu, f"{ours / full - 1:+.2%}")
        assert ours == pytest.approx(full, rel=STATED_ERRORS["other_card"])


@pytest.fixture
def snapshot(tmp_path):
    run("trace", "export", SAMPLE, "--to", "snapshot", "-o", tmp_path / "run.pickle")
    return tmp_path / "run.pickle"


@pytest.mark.parametrize("flags", ["--bs 8", "--max-batch", "--verify", "--retrace"])
def test_questions_that_need_a_full_trace(snapshot, flags):
    message = refusal("simulate", snapshot, "--gpu", "t4", *flags.split())
    assert "needs a full trace" in message
    assert "trace run" in message


def test_an_imported_trace_answers_as_its_file_does_and_replaces_nothing(snapshot, tmp_path):
    answer = json.loads(run("trace", "import", snapshot, "--json", cwd=tmp_path).stdout)
    assert (answer["trace"], answer["source"]) == ("run.vtrace", "snapshot")
    for flags in ([], ["--gpu", "t4", "--alloc-conf", EXPANDABLE]):
        assert simulate(*flags, cwd=tmp_path) == simulate(snapshot, *flags)

    shutil.copyfile(SAMPLE, tmp_path / "run.vtrace")
    run("trace", "import", snapshot, cwd=tmp_path)
    assert (tmp_path / "run.vtrace.1").read_bytes() == SAMPLE.read_bytes()
    assert "left alone" in refusal("trace", "import", snapshot, "-o", snapshot)
    assert "a trace already" in refusal("trace", "import", SAMPLE, cwd=tmp_path)
    (tmp_path / "cut.pickle").write_bytes(snapshot.read_bytes()[: MIB // 8])
    assert "cut off" in refusal("trace", "import", "cut.pickle", cwd=tmp_path)
    names = {"run.pickle", "cut.pickle", "run.vtrace", "run.vtrace.1"}
    assert {one.name for one in tmp_path.iterdir()} == names
