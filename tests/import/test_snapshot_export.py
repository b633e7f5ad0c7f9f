"""`trace export --to snapshot`. The pickles that are loaded here were all written here."""

import pickle
import pickletools
import subprocess

import pytest

from harness import DATA, PYTHON, SAMPLE, info, peaks, recordings, refusal, run, simulate

# Those that the reader in memory_viz's web page has.
VIEWER_OPCODES = {
    "PROTO", "STOP", "MARK", "MEMOIZE", "BINGET", "LONG_BINGET", "BININT", "BININT1", "LONG1",
    "BINUNICODE", "NEWTRUE", "NEWFALSE", "TUPLE2", "EMPTY_LIST", "APPEND", "EMPTY_DICT", "SETITEMS",
}  # fmt: skip


def exported(source, folder):
    run("trace", "export", source, "--to", "snapshot", "-o", folder / "out.pickle")
    return folder / "out.pickle"


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_it_is_the_snapshot_that_pytorch_takes_of_the_same_run(script, tmp_path, settings):
    program = script("""
        import os
        torch.cuda.memory._record_memory_history(stacks="python")
        model = nn.Sequential(nn.Linear(2000, 3000), nn.ReLU(), nn.Linear(3000, 10)).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for batch in (900, 4000):
            x = torch.ones(batch, 2000, device="cuda")  # the input
            model(x).sum().backward()
            optimizer.step()
            torch.cuda.empty_cache()
        torch.cuda.memory._dump_snapshot("own.pickle")
        os._exit(0)
    """)
    program.run("--keep", ".", env={"PYTORCH_CUDA_ALLOC_CONF": settings})
    ours, theirs = (
        pickle.loads(path.read_bytes())
        for path in (exported(program.trace, tmp_path), tmp_path / "own.pickle")
    )

    def history(snapshot):
        entries = [(one["action"], one["size"]) for one in snapshot["device_traces"][0]]
        releases = sorted(one for one in entries if one[0] in ("segment_free", "segment_unmap"))
        return [one for one in entries if one not in releases and one[0] != "snapshot"], releases

    def state(snapshot):
        keys = ("total_size", "allocated_size", "active_size", "requested_size", "segment_type")
        return [
            ([one[key] for key in keys], [(b["size"], b["state"]) for b in one["blocks"]])
            for one in snapshot["segments"]
        ]

    assert history(ours) == history(theirs)
    assert state(ours) == state(theirs)
    made = next(one for one in ours["device_traces"][0] if one["size"] == 4000 * 2000 * 4)
    operator, line = made["frames"]
    assert operator["name"] == "aten::ones"
    assert f"{line['filename']}:{line['line']}" == program.line_of("the input")


def test_memory_viz_reads_it(tmp_path):
    path = exported(SAMPLE, tmp_path)
    assert {code.name for code, _, _ in pickletools.genops(path.read_bytes())} <= VIEWER_OPCODES
    program = """if True:
        import pickle, sys
        from torch.cuda import _memory_viz as viz
        snapshot = pickle.load(open(sys.argv[1], "rb"))
        viz.trace_plot(snapshot)
        print(viz.segsum(snapshot), viz.trace(snapshot).count("cudaMalloc"))
    """
    shown = subprocess.check_output([PYTHON, "-c", program, path], text=True)
    assert f"total_reserved: {info(SAMPLE)['peak_reserved_bytes'] / 2**30:.1f}GiB" in shown
    assert int(shown.split()[-1]) == run("trace", "events", SAMPLE).stdout.count("\nsegment ")
    assert peaks(simulate(path)) == peaks(info(SAMPLE))


@pytest.mark.parametrize("row", recordings("snapshots"))
def test_a_real_snapshot_comes_back_with_the_same_answer(row, tmp_path):
    assert simulate(exported(DATA / row["file"], tmp_path)) == simulate(DATA / row["file"])


def test_only_an_earlier_export_is_moved_aside(tmp_path):
    for _ in range(2):
        run("trace", "export", SAMPLE, "--to", "snapshot", cwd=tmp_path)
    names = {"yolov3-bs16.snapshot.pickle", "yolov3-bs16.snapshot.pickle.1"}
    assert {one.name for one in tmp_path.iterdir()} == names
    (tmp_path / "mine").write_bytes(pickle.dumps({"segments": []}))
    for form in ("snapshot", "perfetto"):
        message = refusal("trace", "export", SAMPLE, "--to", form, "-o", tmp_path / "mine")
        assert "left alone" in message
    assert "perfetto or snapshot" in refusal("trace", "export", SAMPLE, "--to", "svg")
