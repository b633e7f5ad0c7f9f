"""Snapshots that PyTorch wrote: on other people's GPUs, and on the virtual device."""

import json
import re

import pytest

from harness import DATA, MIB, PROGRAMS, PYTHON, recordings, run
from snapshot_making import imported
from trace_reading import events

PROGRAM = PROGRAMS / "recorded_requests.py"


def requested_peak(trace):
    sizes, held, peak = [0], 0, 0
    for event in trace.events:
        if event.HasField("allocate"):
            sizes.append(event.allocate.bytes)
        held += event.allocate.bytes - sizes[event.free]
        peak = max(peak, held)
    return peak


@pytest.mark.parametrize("row", recordings("snapshots"))
def test_a_real_snapshot_has_its_published_figures(tmp_path, row):
    trace = imported(tmp_path, DATA / row["file"])
    actions = {name: int(count) for name, count in re.findall(r"(\w+):(\d+)", row["actions"])}
    reserved, requested = map(int, re.findall(r"\d+", row["starts_empty"]) or (0, 0))
    allocations = events(trace, "allocate")
    changes = [one.bytes for one in events(trace, "segment")]

    assert sum(one.bytes for one in trace.starting_segments) == reserved
    assert sum(one.bytes for one in allocations if one.age) == requested
    assert sum(not one.age for one in allocations) == actions.get("alloc", 0)
    assert len(events(trace, "free")) == actions.get("free_requested", 0)
    assert sum(change > 0 for change in changes) == actions.get("segment_alloc", 0)
    assert sum(change < 0 for change in changes) == actions.get("segment_free", 0)
    assert len({one.stream for one in allocations if not one.age}) == int(row["streams"])
    assert requested_peak(trace) == int(row["peak_allocated_bytes"])
    assert trace.outcome.peak_reserved_bytes == int(row["peak_reserved_bytes"])
    settings = trace.provenance.settings.get("PYTORCH_ALLOC_CONF", b"default").decode()
    assert settings == row["allocator_settings"].replace("not recorded", "default")
    pressure = [one.under_pressure for one in events(trace, "flush")]
    assert pressure == ([True] if "nca2d" in row["file"] else [])
    assert not events(trace, "notice")


def record(folder, *command, settings="", expect=0):
    flags = ["--enforce", "--steps", "all", "--devices", "2", "-o", folder / "run.vtrace"]
    env = {"PYTORCH_CUDA_ALLOC_CONF": settings}
    run("trace", "run", *flags, "--keep", folder, "--", PYTHON, *command, env=env, expect=expect)


def pending_at_the_start(trace):
    """Addresses. Their frees come before the first tick of the clock."""
    kinds = [event.WhichOneof("kind") for event in trace.events]
    start = trace.events[: kinds.index("clock")]
    return {start[event.free - 1].allocate.address for event in start if event.free}


@pytest.mark.parametrize(
    "settings", ["", "expandable_segments:True", "max_split_size_mb:40,roundup_power2_divisions:4"]
)
def test_rewinding_gives_what_pytorch_held_at_the_start(tmp_path, settings):
    stretches = 12
    record(tmp_path, PROGRAM, tmp_path, stretches, settings=settings)
    shortfalls, pending, flushes = [], 0, []
    for stretch in range(stretches):
        trace = imported(tmp_path, tmp_path / f"{stretch}.pickle")
        truth = json.loads((tmp_path / f"{stretch}.json").read_text())
        assert trace.provenance.settings.get("PYTORCH_ALLOC_CONF", b"").decode() == settings
        assert [one.reserved_bytes for one in trace.outcome.devices] == truth["peaks"]
        assert not events(trace, "notice")
        assert [
            (s.device, s.address, s.bytes, s.small, s.expandable, s.stream > 0, s.pool > 0)
            for s in trace.starting_segments
        ] == sorted(
            (
                *(s["device"], s["address"], s["total_size"], s["segment_type"] == "small"),
                *(s["is_expandable"], s["stream"] != 0, any(s["segment_pool_id"])),
            )
            for s in truth["segments"]
        )

        blocks = [one for s in truth["segments"] for one in s["blocks"]]
        held = {one["address"]: one for one in blocks if one["state"] != "inactive"}
        starting = {one.address: one for one in events(trace, "allocate") if one.age}
        assert {at: one.bytes for at, one in starting.items()} == {
            at: one["requested_size"] for at, one in held.items()
        }
        waiting = {at for at, one in held.items() if one["state"] != "active_allocated"}
        assert pending_at_the_start(trace) == waiting
        pending += len(waiting)
        shortfalls += [one["size"] - starting[at].block_bytes for at, one in held.items()]
        flushes += [one.under_pressure for one in events(trace, "flush")]

    assert pending > 0
    assert set(flushes) == {False}
    # A block may have kept a remainder of which the history shows nothing.
    assert all(0 <= one <= MIB for one in shortfalls)
    assert sum(one > 0 for one in shortfalls) <= len(shortfalls) / 100


def test_flushes_and_running_out_on_the_virtual_device(tmp_path, script):
    program = script("""
        def take(gibibytes):
            return torch.empty(gibibytes << 30, dtype=torch.uint8, device="cuda")  # the request

        torch.cuda.memory._record_memory_history(stacks="python", context="alloc")
        for _ in range(2):
            take(15)
            torch.cuda.empty_cache()
        take(20)
        kept = take(25)
        try:
            take(30)
        except torch.OutOfMemoryError:
            del kept
            torch.cuda.memory._dump_snapshot(__file__ + ".pickle")
    """)
    record(tmp_path, program.path, expect=3)
    trace = imported(tmp_path, f"{program.path}.pickle")
    assert [one.under_pressure for one in events(trace, "flush")] == [False, False, True]
    (failed,) = events(trace, "failed_allocation")
    assert failed.bytes == 30 << 30
    assert 13 << 30 < failed.device_free_bytes < 15 << 30  # of a 40 GB card
    assert f"{program.path}:{trace.frames[failed.stack - 1].line}" == program.line_of("the request")
    assert trace.outcome.ending == trace.outcome.OUT_OF_MEMORY
