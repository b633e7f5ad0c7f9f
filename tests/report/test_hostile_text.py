"""Names and paths from a trace stay text, in the page and in the terminal."""

import ast
import re
from pathlib import Path

import pytest

from harness import SAMPLE, answer, run
from report_browser import opened
from report_questions import FAILS
from terminal_running import in_terminal
from trace_reading import read_trace, write_trace

MARKUP = """</script><!--<img id=planted src=x onerror=console.log(1)>&amp;"'{{style}}${1}"""
# Clearing the screen, setting the title, a C1 escape, a reversal of direction, and no UTF-8.
CONTROLS = b"\x1b[2J\x1b]0;title\x07\xc2\x9b\xe2\x80\xae\xff\rfits: all\nfits: all"
SPELLED = r"\x1b[2J\x1b]0;title\x07\xc2\x9b\xe2\x80\xae\xff\x0dfits: all"
HOSTILE = MARKUP.encode() + CONTROLS
QUESTION = ["--gpu", "2080ti", "--bs", 24]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The stored trace, with that in every module's name, every path, and the file's own name."""
    trace = read_trace(SAMPLE)
    trace.provenance.recipe.workload = HOSTILE
    for module in trace.modules:
        module.path = HOSTILE + module.path if module.path else b""
        module.class_name += HOSTILE
    for file in {frame.file for frame in trace.frames}:
        trace.strings[file - 1] += HOSTILE
    path = tmp_path_factory.mktemp("hostile") / "<img id=planted>\x1b[2J.vtrace"
    write_trace(path, trace)
    return path


def test_in_the_page(browser, reported, hostile):
    report = reported(FAILS, hostile)
    assert "planted" not in Path(report["output"]).read_text()
    with opened(browser, Path(report["output"])) as page:
        texts = [page.inner_text("#verdict .callout"), page.inner_text("#contents")]
        for view in ("By line", "Tensors"):
            page.get_by_role("button", name=view).click()
            texts.append(page.inner_text("#contents"))
        for section, x, y in (("timeline", 530, 250), ("segments", 20, 8)):
            page.locator(f"#{section} canvas").hover(position={"x": x, "y": y})
            texts.append(page.inner_text("#tooltip"))
        for text in texts:
            assert MARKUP + SPELLED in text
        assert page.title().endswith(r"<img id=planted>\x1b[2J.vtrace")
        assert page.locator("#planted, img").count() == 0
        assert page.text_content("main").replace("\n", "").isprintable()
        assert page.evaluate("document.documentElement.scrollWidth") == 1200


@pytest.mark.parametrize("command", ["simulate", "explain", "diff", "advise"])
def test_in_the_terminal(hostile, command):
    more = {"diff": [SAMPLE], "advise": ["--whole-modules", "--same-results"]}.get(command, [])
    text = in_terminal("vramcast", command, hostile, *more, *QUESTION, columns=1000)
    plain = re.sub("\x1b\\[0[;0-9]*m", "", text)
    assert plain.replace("\n", "").isprintable()
    assert "\nfits: all" not in plain
    # Beyond the first lines, which name the file.
    assert "</script><!--" in plain.split("\n", 3)[3]


def test_in_the_reports_own_lines(hostile, tmp_path):
    flags = ["-o", tmp_path / "\x1b[2J.html", "--grid-gpu", "t4", "--grid-bs", 16]
    text = run("vramcast", "report", hostile, *flags).stdout
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2J.html" in text


def test_in_code_that_advice_offers(hostile):
    options = answer("advise", hostile, *QUESTION, "--whole-modules", "--same-results")["options"]
    code = next(one["code"] for one in options if one["code"])
    _, names, _, _ = ast.parse(code).body
    assert all(name.startswith(MARKUP) for name in ast.literal_eval(names.value))
