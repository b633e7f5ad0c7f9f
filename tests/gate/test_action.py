"""The shell steps of action.yml, run as GitHub's runner would run them."""

import re
import subprocess

import pytest
import yaml

from gate_suite import Suite, trace_jobs
from harness import ACTIVATED, BIN, ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
SCRIPTS = {step["run"].split()[-1]: step for step in ACTION["runs"]["steps"] if "run" in step}

# Stands in for the programs that would change the machine.
RECORDER = """#!/bin/bash
echo "$(basename "$0") $*" >> "$RUNNER_TEMP/calls"
if [[ $3 == wheel ]]; then mkdir -p "$5" && touch "$5/vramcast-0-py3-none-any.whl"; fi
"""


class Runner:
    def __init__(self, folder):
        self.folder = folder
        self.temp = folder / "runner temp"
        self.temp.mkdir()

    def step(self, name, expect=0, path=ACTIVATED["PATH"], **given):
        inputs = {key: one["default"] for key, one in ACTION["inputs"].items()} | given
        variables = {
            key: inputs[re.fullmatch(r"\$\{\{ inputs\.([-a-z]+) }}", value)[1]]
            for key, value in SCRIPTS[name].get("env", {}).items()
        }
        variables |= {
            "PATH": path,
            "GITHUB_ACTION_PATH": str(ROOT),
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_OUTPUT": str(self.temp / "output"),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
        }
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", SCRIPTS[name]["run"]]
        result = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        assert result.returncode == expect, result.stdout + result.stderr
        return result

    def outputs(self):
        return dict(line.split("=", 1) for line in self.read("output").splitlines())

    def read(self, name):
        return (self.temp / name).read_text()


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


def test_no_input_is_pasted_into_a_script_and_each_is_used():
    assert not any("${{" in step["run"] for step in SCRIPTS.values())
    passed_on = " ".join(str(step.get("env")) for step in SCRIPTS.values())
    assert set(re.findall(r"inputs\.([-a-z]+)", passed_on)) == set(ACTION["inputs"])


def test_a_pass_and_a_failure(runner):
    suite = Suite(runner.folder, trace_jobs("a", "::error::b"))
    runner.step("check", update="true", shard="1/2", processes="1", **{"host-memory": "8GiB"})
    assert runner.outputs() == {"passed": "true"}
    assert "1 job passed" in runner.read("summary")
    assert suite.baseline.exists()
    lines = runner.step("check", expect=1, junit="junit.xml").stdout.splitlines()
    assert runner.outputs() == {"passed": "false"}
    assert "no-baseline" in runner.read("summary")
    assert "no-baseline" in (runner.folder / "junit.xml").read_text()
    assert lines[-1] == "::" + lines[0].removeprefix("::stop-commands::") + "::"
    assert "must be true or false" in runner.step("check", expect=2, strict="yes").stderr


def test_inputs_stay_text(runner):
    name = "-a $(touch ran) `touch ran`; '\" *"
    Suite(runner.folder, trace_jobs("a")).path.rename(runner.folder / f"{name}.toml")
    runner.step("check", file=f"{name}.toml", junit=f"{name}.xml", keep=name)
    assert (runner.folder / f"{name}.xml").exists()
    assert (runner.folder / name / "a.vtrace").exists()
    refused = runner.step("check", expect=2, file=f"{name}.toml", shard=name)
    assert f"--shard takes I/N, as in 1/4, not '{name}'" in refused.stdout
    assert not (runner.folder / "ran").exists()


def test_it_is_built_once_unless_it_is_there_or_given(runner):
    runner.step("survey")
    first = runner.outputs()
    runner.step("survey")
    assert runner.outputs() == first
    assert re.fullmatch("vramcast-[0-9a-f]{64}", first["key"])

    tools = runner.folder / "tools"
    tools.mkdir()
    for name in ("python", "sudo", "apt-get"):
        (tools / name).write_text(RECORDER)
        (tools / name).chmod(0o755)
    runner.step("install", path=f"{tools}:{BIN}:/usr/bin:/bin")
    assert not (runner.temp / "calls").exists()
    for wheel in ("", "", "my wheel.whl"):
        runner.step("install", path=f"{tools}:/usr/bin:/bin", wheel=wheel)
    _, packages, built, *installed = runner.read("calls").splitlines()
    assert {"cmake", "g++", "libpugixml-dev", "protobuf-compiler"} <= set(packages.split())
    assert "clang" not in packages
    assert built == f"python -m pip wheel --wheel-dir {first['cache']}/wheel {ROOT}"
    cached = f"{first['cache']}/wheel/vramcast-0-py3-none-any.whl"
    assert [line.partition(" -- ")[2] for line in installed] == [cached, cached, "my wheel.whl"]
