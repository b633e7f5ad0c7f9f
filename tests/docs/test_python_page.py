"""The example in docs/python.md runs, and passes mypy as a user's code would."""

import os
import re
import subprocess
import sys

from harness import ROOT

(EXAMPLE,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
TYPED = """
import vramcast
margin: int | None = vramcast.simulate("a.vtrace", gpu="t4", amp="bf16").margin_bytes
vramcast.simulate("a.vtrace", amp="fp8")
vramcast.advise("a.vtrace").options[0].change
"""


def test_the_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLE)
    printed = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)
    verdict, changes = printed.splitlines()
    assert verdict.startswith("oom ")
    assert changes.startswith("('")


def test_mypy_finds_a_wrong_flag_and_a_wrong_attribute(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    # Without the environment's packages, so that it does not read all of PyTorch.
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--follow-imports=silent"]
    environment = {**os.environ, "MYPYPATH": str(ROOT / "tracer/python")}
    printed = subprocess.run(
        [*command, "typed.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    ).stdout
    assert re.findall(r"typed.py:(\d+): error", printed) == ["4", "5"], printed
