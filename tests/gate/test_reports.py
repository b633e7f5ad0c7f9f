"""JUnit XML and Markdown."""

import json
import re
from xml.etree import ElementTree

from gate_suite import Suite, trace_jobs

AWKWARD = "a|b `` <img src=x> & @all ]]> ../größe"
# A colour, a fence, a lone surrogate, a non-character and a byte that is no UTF-8.
NOISE = r"printf '\033[31m<b>\n```\n\355\240\200 \357\277\277 \377\n'; exit 1"


def mixed_suite(folder):
    configs = '[[job.config]]\n[[job.config]]\nname = "tiny"\nmemory = "512MiB"\n'
    noisy = f'[[job]]\nname = "noisy"\ncommand = {json.dumps(NOISE)}\n'
    return Suite(folder, trace_jobs(AWKWARD) + configs + noisy)


def test_every_view_holds_the_failures_as_text(tmp_path):
    suite = mixed_suite(tmp_path)
    flags = ("--junit", "out/junit.xml", "--markdown", "summary.md", "--keep", "kept")
    text = suite.run(*flags, expect=1).stdout
    assert "\x1b" not in text
    assert text.endswith("2 of 2 jobs failed\n")
    assert "No remedy was found that keeps batch 16" in text
    assert len(list((tmp_path / "kept").glob("*.vtrace"))) == 1

    root = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    passed, failed, broken = root.iter("testcase")
    assert passed.attrib == {"classname": AWKWARD, "name": "default on a100-40gb"}
    assert len(passed) == 0
    assert failed.find("failure").get("type") == "oom"
    assert "It runs out" in failed.find("failure").text
    assert "\\x1b[31m<b>" in broken.find("error").text

    markdown = (tmp_path / "summary.md").read_text()
    assert markdown.startswith("## vramcast check: 2 of 2 jobs failed")
    prose = re.sub(r"(?ms)^(`{3,})text\n.*?^\1$", "", markdown)
    rows = [line for line in prose.splitlines() if line.startswith("|")]
    assert [len(re.split(r"(?<!\\)\|", row)) for row in rows] == [13] * 5
    prose = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", prose)
    assert not set("<>@&`") & set(prose)
    assert "It runs out" in markdown


def test_reports_replace_nothing(tmp_path):
    suite = Suite(tmp_path, trace_jobs("a"))
    (tmp_path / "README.md").write_text("mine")
    (tmp_path / "pytest.xml").write_text("<testsuites/>")
    assert "left alone" in suite.refusal("--markdown", "README.md")
    assert "left alone" in suite.refusal("--junit", "pytest.xml")
    assert (tmp_path / "README.md").read_text() == "mine"
    for _ in range(2):
        suite.run("--junit", "gate.xml")
    assert (tmp_path / "gate.xml").read_text() == (tmp_path / "gate.xml.1").read_text()
