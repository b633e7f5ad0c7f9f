"""The baseline's file, and shards."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tomllib

from gate_suite import Suite, reason_ids, trace_jobs
from harness import answer

NAMES = ("a", "b", "c", "d", "e")


def recorded_jobs(suite):
    return tomllib.loads(suite.baseline.read_text())["job"]


def test_a_missing_baseline_is_never_silent(tmp_path):
    suite = Suite(tmp_path, trace_jobs("a"))
    assert "Growth is not checked" in suite.run().stdout
    suite.edit("[defaults]", '[defaults]\nmemory-growth = "1%"')
    assert reason_ids(suite.job(expect=1)) == ["no-baseline"]
    suite.run("--update")
    suite = Suite(tmp_path, trace_jobs("a", "new"))
    jobs = suite.jobs(expect=1)
    assert (reason_ids(jobs["a"]), reason_ids(jobs["new"])) == ([], ["no-baseline"])


def test_update_keeps_what_it_did_not_measure_and_drops_what_is_gone(tmp_path):
    suite = Suite(tmp_path, trace_jobs("kept", "gone", "broken"))
    suite.run("--update")
    before, written = recorded_jobs(suite), suite.baseline.stat().st_mtime_ns
    assert "stays as it was" in suite.run("--update").stdout
    assert suite.baseline.stat().st_mtime_ns == written
    suite = Suite(tmp_path, trace_jobs("kept") + '[[job]]\nname = "broken"\ncommand = "false"')
    suite.run("--update", "--job", "broken", expect=1)
    assert recorded_jobs(suite) == {name: before[name] for name in ("kept", "broken")}


def test_shards_cover_the_suite_once_and_make_the_same_baseline(tmp_path):
    suite = Suite(tmp_path, trace_jobs(*NAMES))
    suite.run("--update")
    whole = suite.baseline.read_text()
    suite.baseline.unlink()
    with ThreadPoolExecutor() as pool:
        shards = list(pool.map(lambda i: suite.jobs("--update", "--shard", f"{i}/3"), (1, 2, 3)))
    assert [list(one) for one in shards] == [["a", "d"], ["b", "e"], ["c"]]
    assert suite.baseline.read_text() == whole
    assert suite.jobs("--shard", "6/6") == {}

    suite.baseline.unlink()
    for i in (1, 2):
        suite.run("--update", "--shard", f"{i}/2", "--baseline", f"parts/{i}.toml")
    assert "as a file before it does" in suite.refusal("--merge", "parts/1.toml", "parts/1.toml")
    suite.run("--merge", "parts/1.toml", "parts/2.toml")
    assert suite.baseline.read_text() == whole


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vramcast-baseline = 2\n", ":1: 'vramcast-baseline': format 2 is of a newer vramcast"),
        ("vramcast-baseline = 1\n<<<<<<< HEAD\n", ":2: "),
        ("vramcast-baseline = 1\n[job.a.default.t4]\nbatch = 16", ":2: 't4': lacks 'allocated-"),
        ("vramcast-baseline = 1\n[job.a.default.t4]\nbatch = -1", ":3: 'batch': must be"),
        ("vramcast-baseline = 1\n[job.a.default.t4]\nbach = 1", ":3: 'bach': unknown key"),
        ("title = 'my notes'\n", " has no 'vramcast-baseline'"),
    ],
)
def test_a_bad_baseline_is_refused_and_left_alone(tmp_path, text, message):
    suite = Suite(tmp_path, trace_jobs("a"))
    suite.baseline.write_text(text)
    for flags in ((), ("--update",)):
        assert f"vramcast.baseline.toml{message}" in suite.refusal(*flags)
    assert suite.baseline.read_text() == text


def test_format_1_opens_for_ever():
    """The two files there must never be changed."""
    folder = Path(__file__).parent / "format-1"
    (job,) = answer("check", folder / "vramcast.toml", "--job", "yolo")["jobs"]
    stored = tomllib.loads((folder / "vramcast.baseline.toml").read_text())["job"]["yolo"]
    assert [one["config"] for one in job["results"]] == ["default", "amp=fp16 bs=4", "lean"]
    for result in job["results"]:
        figures = stored[result["config"]]["a10"]
        assert result["baseline"]["peak_device_bytes"] == figures["device-bytes"]
