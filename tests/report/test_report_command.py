"""What `report` answers, and what it does with files."""

import re
import shutil

import pytest

from harness import SAMPLE, answer, refusal, run, simulate, sweep
from report_questions import FAILS, FITS, SMALL_GRID, leaking_snapshot


def test_it_holds_the_answers_of_the_other_commands(reported):
    report = reported(FAILS)
    question = FAILS.removesuffix(SMALL_GRID).split()
    assert report["schema"] == 1
    assert report["result"] == simulate(SAMPLE, *question, "--max-batch")
    for key, command in (("explain", "explain"), ("advice", "advise")):
        assert {"schema": 1, "trace": str(SAMPLE), **report[key]} == answer(
            command, SAMPLE, *question
        )
    assert report["left_out"] == []


@pytest.mark.parametrize("flags", ["", "--amp fp16 --taken 1GiB --alloc-conf max_split_size_mb:64"])
def test_each_cell_of_the_grid_is_what_simulate_says(reported, flags):
    grid = reported(f"--gpu t4 --grid-gpu 2080ti,t4 --grid-bs 40,8 {flags}")["grid"]
    assert grid["batches"] == [8, 16, 40]
    assert [(one["gpu"], one["is_asked"]) for one in grid["cards"]] == [
        ("2080ti", False),
        ("t4", True),
    ]
    cells = [cell for card in grid["cards"] for cell in card["results"]]
    results = sweep(SAMPLE, "--gpu", "2080ti,t4", "--bs", "8,16,40", *flags.split())
    for cell, result in zip(cells, results, strict=True):
        assert cell.items() <= result.items()


def test_the_usual_grid_lies_around_the_question(reported):
    grid = reported(FITS)["grid"]
    assert grid["batches"] == [2, 4, 8, 16, 32]
    capacities = [card["capacity_bytes"] for card in grid["cards"]]
    assert len(capacities) == 6
    assert capacities == sorted(capacities)
    assert not grid["timed_out"]


def test_another_capacity_is_only_of_the_asked_card(reported):
    cards = reported("--gpu t4 --memory 12GiB --grid-gpu t4 --grid-bs 16")["grid"]["cards"]
    assert [card["is_asked"] for card in cards] == [True, False]
    assert cards[0]["capacity_bytes"] == 12 << 30
    assert cards[1]["capacity_bytes"] == simulate(SAMPLE, "--gpu", "t4")["capacity_bytes"]


def test_the_same_question_gives_the_same_file_and_keeps_the_earlier_one(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "step.vtrace")
    first, second = (run("vramcast", "report", *SMALL_GRID.split(), cwd=tmp_path) for _ in "12")
    assert first.stdout.splitlines()[2].startswith("fits: batch 16 on ")
    assert "step.report.html.1" in second.stderr
    page = (tmp_path / "step.report.html").read_text()
    assert page == (tmp_path / "step.report.html.1").read_text()
    assert not re.search(r"https?:|\b(src|href)=(?!\"data:)|url\(|@import", page)


def test_a_page_of_the_users_own_is_left_alone(tmp_path):
    own = tmp_path / "index.html"
    own.write_text("<!DOCTYPE html>\n<html>mine</html>")
    assert "is not a report" in refusal("vramcast", "report", SAMPLE, "-o", own)
    assert own.read_text().endswith("mine</html>")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpu t4,a10", "one card"),
        ("--grid-gpu t5", "t4"),
        ("--grid-bs 0", "--grid-bs"),
        ("--grid-bs " + ",".join(map(str, range(1, 18))), "limited to 16"),
        ("--time-limit soon", "--time-limit"),
        ("-o .", "not a file"),
        ("-o absent/report.html", "absent"),
    ],
)
def test_bad_flags_are_refused_and_leave_nothing(tmp_path, flags, cause):
    assert cause in refusal("vramcast", "report", SAMPLE, *flags.split(), cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_snapshot_has_no_other_batch_sizes(tmp_path):
    path = leaking_snapshot(tmp_path)
    assert "trace run" in refusal("vramcast", "report", path, "--grid-bs", 4, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [path]
