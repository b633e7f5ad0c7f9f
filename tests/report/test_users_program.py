"""A report on the user's own program: its lines, its paths and its plan, also within a notebook."""

import shutil
from pathlib import Path

import pytest

from harness import PYTHON, Script, run
from report_browser import framed, opened
from report_questions import FITS
from trace_reading import read_trace, write_trace

SOURCE = """
    import sys, vramcast
    class Block(nn.Linear):
        def forward(self, x):
            return super().forward(x).sin().cos().exp()  # <img id=planted src=x>
    model = nn.Sequential(*(Block(1024, 1024) for _ in range(12))).cuda()
    if len(sys.argv) > 2:
        vramcast.apply(model, sys.argv[2])
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.empty(8, 2048, 1024).cuda()).sum().backward()
        optimizer.step()
"""
QUESTION = "--gpu t4 --memory 2GiB"
FLAGS = QUESTION + " --grid-gpu t4 --grid-bs 8"
# The page spells this out wherever it shows it. The plan quotes the command, and must keep it.
REVERSAL = "\u202e"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    one = Script(tmp_path_factory.mktemp("project"), SOURCE)
    one.run("--bs", 8, "--gpu", "t4", "--once", arguments=[REVERSAL])
    return one


def saved_plan(page, within):
    with page.expect_download() as download:
        within.get_by_role("button", name="Save plan.json").click()
    assert download.value.suggested_filename == "plan.json"
    return Path(download.value.path()).read_bytes()


def test_the_failure_has_its_line_as_text_and_paths_are_the_projects(browser, reported, program):
    report = reported(FLAGS, program.trace)
    line = program.line_of("planted")
    assert report["result"]["oom"]["source"] == line
    with opened(browser, Path(report["output"])) as page:
        assert page.inner_text("#verdict pre").endswith(".exp()  # <img id=planted src=x>")
        assert page.locator("img").count() == 0
        assert Path(line).name in page.locator("#verdict code").all_inner_texts()
        page.get_by_role("button", name="By line").click()
        assert Path(line).name in page.locator("#contents code").all_inner_texts()
        assert str(program.folder) not in page.text_content("main")


def test_a_path_that_only_ends_like_the_project_stays_whole(browser, reported, program, tmp_path):
    trace = read_trace(program.trace)
    trace.provenance.recipe.folder = f"/{program.folder.name}".encode()
    write_trace(tmp_path / "moved.vtrace", trace)
    with opened(browser, Path(reported(FLAGS, tmp_path / "moved.vtrace")["output"])) as page:
        assert program.line_of("planted") in page.inner_text("#verdict")


def test_the_saved_plan_is_that_of_advise_and_makes_it_fit(browser, reported, program, tmp_path):
    written, saved = tmp_path / "written.json", tmp_path / "plan.json"
    run("vramcast", "advise", program.trace, *QUESTION.split(), "--plan", written)
    with opened(browser, Path(reported(FLAGS, program.trace)["output"])) as page:
        saved.write_bytes(saved_plan(page, page))
        assert "Save the plan above" in page.inner_text("#advice .cards")
    assert saved.read_bytes() == written.read_bytes()
    assert REVERSAL in saved.read_text()

    again = tmp_path / "again.vtrace"
    command = [PYTHON, shutil.copy(program.path, tmp_path), "-", saved]
    run(
        "trace",
        "run",
        "-o",
        again,
        "--bs",
        8,
        "--gpu",
        "t4",
        "--once",
        "--",
        *command,
        cwd=tmp_path,
    )
    assert reported(FLAGS, again)["result"]["fits"]


def test_a_job_that_fits_has_no_plan_to_save(browser, reported):
    with opened(browser, Path(reported(FITS)["output"])) as page:
        assert page.get_by_role("button", name="Save plan.json").count() == 0


def test_it_works_in_a_sandboxed_frame(browser, reported, program):
    with framed(browser, Path(reported(FLAGS, program.trace)["output"])) as frame:
        assert frame.evaluate("origin") == "null"
        frame.get_by_role("button", name="Light / dark").click()
        assert frame.get_attribute("html", "data-theme") == "dark"
        for link in ("#verdict a", "nav a[href='#advice']"):
            frame.evaluate("scrollTo(0, 0)")
            frame.click(link)
            assert frame.url == "about:srcdoc"
            assert (
                0
                < frame.evaluate("document.getElementById('advice').getBoundingClientRect().top")
                < 100
            )
        assert b'"runs"' in saved_plan(frame.page, frame)
