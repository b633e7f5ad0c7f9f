"""examples/benchmark_suite, which tells of pytorch/benchmark#2008 and pytorch/pytorch#122977."""

import shutil

from gate_suite import Suite, reason_ids
from harness import ACTIVATED, GIB, ROOT

JOB = ("--job", "res2net101_26w_4s")


def test_cuda_graphs_fail_the_gate_and_the_remedy_keeps_the_batch(tmp_path):
    folder = shutil.copytree(ROOT / "examples/benchmark_suite", tmp_path / "suite")
    suite = Suite(folder, (folder / "vramcast.toml").read_text())
    (before,) = suite.job(*JOB, env=ACTIVATED)["results"]

    job = suite.job("with-graphs.toml", *JOB, expect=1, env=ACTIVATED)
    (after,) = job["results"]
    assert reason_ids(job) == ["oom", "memory-growth"]
    grown = after["baseline"]["grown_bytes"]["pools"][0]
    assert (grown["name"], grown["a"]) == ("private_pools", 0)
    assert grown["change"] > 20 * GIB
    assert after["oom"]["source"].startswith("benchmarks/model.py:")
    best = after["remedies"][0]
    assert (best["batch"], best["fits"], best["changes_results"]) == (256, True, False)
    assert best["changes"] == ["--cuda-graphs off"]
    assert abs(best["peak_device_bytes"] / before["peak_device_bytes"] - 1) < 0.02
