"""Through their own code. scripts/setup-clusters installs them."""

import subprocess

import pytest
from rank_harness import PROGRAMS, job, kind_of

from harness import ROOT, simulate, trace_command

PYTHON = ROOT / "build/clusters/frameworks/bin/python"
pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="scripts/setup-clusters has not run")


def test_megatrons_stages_tell_each_other_their_lengths(tmp_path):
    result = simulate(
        job(tmp_path, "--gpu h100 --world 8 --once", "megatron_gpt.py 2 2", PYTHON).trace
    )
    assert [one["ranks"] for one in result["ranks"]] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    # Half the vocabulary's logits, in fp32.
    assert kind_of(result, 4)["peak_allocated_bytes"] > 2 * 2048 * 65536 * 4
    assert result["verdict"] == "fits"


@pytest.mark.parametrize(("recipe", "kinds"), [("sharded", 1), ("three_ways", 2)])
def test_torchtitan_runs_through_its_entry_point(recipe, kinds, tmp_path):
    found = {"PYTHONPATH": str(PROGRAMS)}
    prepare = f"import titan_recipe; titan_recipe.prepare({str(tmp_path)!r})"
    subprocess.run([PYTHON, "-c", prepare], env=found, check=True)
    command = [PYTHON, "-m", "torchtitan.train", "--module", "titan_recipe", "--config", recipe]
    traced = trace_command(tmp_path, "--gpu h100 --world 8 --steps 4", *command, env=found)
    result = simulate(traced.trace)
    assert (result["steps"], len(result["ranks"])) == (4, kinds)
    assert "could not be traced" not in traced.result.stderr
    assert result["verdict"] == "fits"
