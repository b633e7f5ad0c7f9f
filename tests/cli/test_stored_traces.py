"""The files in traces/ pin the format. They are never made again, so their figures never change."""

import hashlib
import itertools
import re

import pytest

from harness import ROOT, answer, info, peaks, run, simulate
from trace_reading import events, read_trace

# The start of the SHA-256; parameters, operators and batch; PyTorch's own two peaks in that run.
STORED = {
    "assignment-loss-bs1": ("4b28be20", (61_520, 786, 1), (10_323_456, 25_165_824)),
    "kept-graphs-bs4096": ("8fecea07", (4_198_400, 581, 4096), (322_983_936, 354_418_688)),
    "llama-tiny-graphs-bs8": ("068b7211", (19_548_416, 14_629, 8), (3_814_875_136, 4_634_705_920)),
    "resnet18-ddp-bs64": ("a8ec331c", (11_689_512, 8371, 64), (1_035_734_016, 1_585_446_912)),
    "yolov3-bs16": ("00ceca35", (61_949_149, 20_907, 16), (8_468_064_256, 10_640_949_248)),
}


def test_every_stored_trace_is_pinned():
    assert {one.stem for one in ROOT.glob("traces/*.vtrace")} == set(STORED)


@pytest.mark.parametrize("name", STORED)
def test_it_opens_whole_and_replays_to_pytorchs_figures(name):
    trace, (digest, counts, recorded) = ROOT / f"traces/{name}.vtrace", STORED[name]
    assert hashlib.sha256(trace.read_bytes()).hexdigest().startswith(digest)
    held = info(trace)
    assert (held["parameters"], held["operators"], held["batch"], held["steps"]) == (*counts, 3)
    assert peaks(held) == peaks(simulate(trace)) == recorded
    assert sum(answer("explain", trace)["categories"].values()) == recorded[0]


def tensors_of(path):
    """Each request, free and release of a save, in order, without convolutions' workspaces."""
    trace = read_trace(path)
    workspaces = {one.workspace for one in events(trace, "library_call") if one.convolution}
    sizes = [0, *(one.bytes for one in events(trace, "allocate"))]
    found, allocated = [], itertools.count(1)
    for event in trace.events:
        kind = event.WhichOneof("kind")
        storage = next(allocated) if kind == "allocate" else event.free or event.saved_released
        if storage and storage not in workspaces:
            found.append((kind, sizes[storage]))
    return found


@pytest.mark.parametrize("name", ["yolov3-bs16", "resnet18-ddp-bs64", "llama-tiny-graphs-bs8"])
def test_it_is_still_what_the_tracer_gives(tmp_path, name):
    """Most tests of what comes after the tracer read these."""
    readme = (ROOT / "traces/README.md").read_text()
    (arguments,) = re.findall(rf"`{name}.vtrace` \| `(.*?)`", readme)
    run("trace", "run", "-o", tmp_path / "new.vtrace", *arguments.split())
    stored = tensors_of(ROOT / f"traces/{name}.vtrace")
    assert len(stored) > 1000
    assert tensors_of(tmp_path / "new.vtrace") == stored
