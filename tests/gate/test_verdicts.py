"""What fails, and what a failure says."""

import json
import shutil

import pytest

from gate_suite import Suite, reason_ids, trace_jobs
from harness import GIB, MIB, PYTHON, SAMPLE, simulate

PROGRAM = """\
import os
import torch
from torch import nn


def block(width):
    return nn.Sequential(nn.Linear(512, width), nn.GELU(), nn.Linear(width, 512))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(*(block(2048) for _ in range(6)))
        self.head = block(int(os.environ["WIDTH"]))

    def forward(self, inputs):
        features = self.body(inputs)  # body
        return self.head(features)  # head


with torch.device("cuda"):
    model = Net()
optimizer = torch.optim.SGD(model.parameters())
for _ in range(3):
    optimizer.zero_grad()
    loss = model(torch.ones(32768, 512).cuda()).sum()
    loss.backward()
    optimizer.step()
    loss.item()  # read
"""

SUITE = f"""
[[job]]
name = "net"
command = [{json.dumps(PYTHON)}, "train.py"]
folder = "source"
env = {{ WIDTH = 3072 }}
gpu = "a10"
"""


def line_of(suite, marker):
    lines = (suite.folder / "source/train.py").read_text().splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
    return f"source/train.py:{number}"


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    suite = Suite(tmp_path_factory.mktemp("accepted"), SUITE)
    (suite.folder / "source").mkdir()
    (suite.folder / "source/train.py").write_text(PROGRAM)
    return suite, suite.job("--update", "--keep", "kept")


@pytest.fixture
def checkout(accepted, tmp_path):
    shutil.copytree(accepted[0].folder, tmp_path / "other checkout")
    return Suite(tmp_path / "other checkout", SUITE)


@pytest.fixture
def recorded(checkout):
    """The same job with no program to run."""
    return Suite(checkout.folder, '[[job]]\ntrace = "kept/net.vtrace"\ngpu = "a10"\n')


def test_another_checkout_measures_the_same(accepted, checkout):
    first, job = accepted
    checkout.baseline.unlink()
    assert checkout.job("--update") == job
    assert checkout.baseline.read_text() == first.baseline.read_text()
    assert line_of(checkout, "head") in first.baseline.read_text()
    assert '"/' not in first.baseline.read_text()


def test_growth_is_laid_at_its_module_and_line_though_all_lines_moved(checkout):
    checkout.edit("import os\n", "import os\n\n\n", "source/train.py")
    checkout.edit("3072", "6144")
    job = checkout.job("--markdown", "summary.md", expect=1)
    assert reason_ids(job) == ["memory-growth", "time-growth"]
    (result,) = job["results"]
    grown = result["baseline"]["grown_bytes"]
    assert result["verdict"] == "fits"
    assert all(line_of(checkout, "body") not in (one["name"] or "") for one in grown["lines"])
    assert grown["lines"][0]["name"].startswith(line_of(checkout, "head"))
    assert {one["name"].partition(".")[0] for one in grown["modules"]} == {"head"}
    assert grown["categories"][0]["change"] >= 32768 * 3072 * 4
    slower = result["baseline"]["grown_ms"]
    assert slower["modules"][0]["name"].startswith("head.")
    assert slower["lines"][0]["name"].startswith(line_of(checkout, "head"))
    assert line_of(checkout, "head") in (checkout.folder / "summary.md").read_text()
    remedy = result["remedies"][0]
    assert remedy["batch"] == 32768
    assert remedy["peak_device_bytes"] <= 1.02 * result["baseline"]["peak_device_bytes"]


def test_the_allowance_decides(recorded):
    recorded.edit('gpu = "a10"', 'gpu = "a10"\ntime-growth = "off"\nmemory-growth = "100MiB"')
    (result,) = recorded.job()["results"]
    peak = result["peak_device_bytes"]
    recorded.edit(f"= {peak}", f"= {peak - 100 * MIB}", recorded.baseline.name)
    recorded.run()
    recorded.edit("100MiB", "99MiB")
    assert reason_ids(recorded.job(expect=1)) == ["memory-growth"]
    recorded.edit("99MiB", "off")
    recorded.run()


def test_a_smaller_batch_does_not_slip_through(recorded):
    recorded.edit('gpu = "a10"', 'gpu = "a10"\nbs = 16384')
    assert reason_ids(recorded.job(expect=1)) == ["batch-changed"]
    recorded.run("--update")
    recorded.run()


def test_running_out_names_the_place_and_a_remedy_that_holds(recorded):
    recorded.baseline.unlink()
    recorded.edit('gpu = "a10"', 'gpu = "a10"\nmemory = "3GiB"\nmargin = "300MiB"')
    job = recorded.job("--keep", "out", expect=1)
    (result,) = job["results"]
    assert reason_ids(job) == ["oom"]
    assert result["oom"]["source"] == line_of(recorded, "body")
    for remedy in result["remedies"]:
        assert (remedy["batch"], remedy["gpu"], remedy["fits"]) == (32768, "a10", True)
        assert remedy["margin_bytes"] >= 300 * MIB
    best = result["remedies"][0]
    assert not best["changes_results"]
    plan = recorded.folder / "out/net.default.a10.json"
    trace = recorded.folder / "out/net.vtrace"
    flags = " ".join(one for one in best["changes"] if one.startswith("--")).split()
    again = simulate(trace, "--gpu", "a10", "--memory", "3GiB", "--checkpoint", plan, *flags)
    assert (again["verdict"], again["margin_bytes"]) == ("fits", best["margin_bytes"])
    text = recorded.run(expect=1).stdout
    assert "It runs out in step 1, forward phase" in text
    assert "Remedies that keep batch 32768" in text


def test_close_is_not_a_pass_nor_is_too_little_margin(recorded):
    (result,) = recorded.job()["results"]
    recorded.baseline.unlink()
    least = result["capacity_bytes"] - result["margin_bytes"]
    recorded.edit('gpu = "a10"', f'gpu = "a10"\nmemory = "{least + 4 * MIB}B"')
    job = recorded.job("--update", expect=1)
    assert reason_ids(job) == ["close"]
    assert (job["results"][0]["oom"], job["results"][0]["margin_bytes"]) == (None, 4 * MIB)
    assert "net" not in recorded.baseline.read_text()
    recorded.edit(f'"{least + 4 * MIB}B"', f'"{least + GIB}B"\nmargin = "1GiB"')
    recorded.run("--update")
    recorded.edit('"1GiB"', '"25%"')
    assert reason_ids(recorded.job(expect=1)) == ["margin"]


def test_strict_fails_on_a_guess_unless_it_is_allowed(recorded):
    recorded.run()
    job = recorded.job("--strict", expect=1)
    assert reason_ids(job) == ["guess"]
    assert line_of(recorded, "read") in job["reasons"][0]
    recorded.edit('gpu = "a10"', 'gpu = "a10"\nstrict = true\nallow-guesses = ["other.py:*"]')
    recorded.run(expect=1)
    recorded.edit("other.py", "source/train.py")
    recorded.run()


def test_strict_fails_on_estimated_workspaces(tmp_path):
    suite = Suite(tmp_path, trace_jobs("a") + 'bs = 8\nallow-guesses = "*.py:*"')
    no_cudnn = {"VRAMCAST_CUDNN": "/dev/null", "VRAMCAST_CACHE": str(tmp_path / "cache")}
    assert "workspaces-estimated" in str(simulate(SAMPLE, "--bs", 8, env=no_cudnn)["assumptions"])
    suite.run(env=no_cudnn)
    (reason,) = suite.job("--strict", expect=1, env=no_cudnn)["reasons"]
    assert "workspaces-estimated" in reason
