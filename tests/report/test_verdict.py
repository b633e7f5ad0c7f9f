"""The top of the page, the ranks and the doubts."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

from harness import GIB, MIB, SAMPLE, run
from report_browser import opened
from report_questions import FAILS, FITS, SMALL_GRID, leaking_snapshot
from trace_reading import read_trace, write_trace

ONE_CELL = " --grid-gpu t4"


def checked_sum(page):
    """The figures by name, in bytes, once they are seen to add up as they are printed."""
    figures, balance = {}, 0
    for term in page.locator(".sum > div").all():
        name, value, _ = term.inner_text().split("\n")
        number, unit = value.split()
        balance += Decimal(number) * (
            -1 if term.get_attribute("class") in ("minus", "equals") else 1
        )
        figures[name] = float(number) * {"MiB": MIB, "GiB": GIB}[unit]
    assert balance == 0
    return figures


@pytest.mark.parametrize(
    "flags", [FAILS, FITS, "--gpu t4 --bs 8 --taken 1GiB --world 2 --grid-bs 8" + ONE_CELL]
)
def test_the_headline_adds_up(browser, reported, flags):
    report = reported(flags)
    result = report["result"]
    with opened(browser, Path(report["output"])) as page:
        figures = checked_sum(page)
        need, card, margin = map(Decimal, re.findall(r"([\d.]+) GiB", page.inner_text(".headline")))
        assert abs(card - need) == margin
        assert figures["Needed"] == float(need) * GIB
        assert figures["Tensors"] == pytest.approx(result["peak_allocated_bytes"], abs=0.02 * GIB)
        assert figures.get("Others", 0) == result["taken_bytes"]
        assert page.locator("#ranks").count() == 0


def test_a_recording_with_no_card_adds_up_to_its_peak(browser, reported, tmp_path):
    report = reported("", leaking_snapshot(tmp_path))
    with opened(browser, Path(report["output"])) as page:
        peak = report["result"]["peak_device_bytes"]
        assert checked_sum(page)["In all"] == pytest.approx(peak, abs=0.01 * MIB)
        assert page.inner_text(".coverage") == "covers what was recorded"


def test_what_a_limit_on_the_allocator_withholds_is_not_called_fragmentation(
    browser, reported, script
):
    program = script("""
        torch.cuda.set_per_process_memory_fraction(0.5)
        model = nn.Linear(16384, 16384).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            optimizer.zero_grad()
            model(torch.empty(8, 16384).cuda()).sum().backward()
            optimizer.step()
    """)
    program.run("--bs", 8, "--gpu", "t4")
    with opened(browser, Path(reported(ONE_CELL, program.trace)["output"])) as page:
        assert checked_sum(page)["Out of reach"] > GIB


def test_it_covers_what_the_terminal_says_it_does(browser, reported):
    said = run("vramcast", "simulate", SAMPLE, *FITS.split()).stdout.splitlines()[2]
    with opened(browser, Path(reported(FITS)["output"])) as page:
        assert page.inner_text(".headline .coverage .tag") == "covers " + said.split(", for ")[1]


def test_doubts_are_by_size_and_one_with_no_bound_is_beside_the_verdict(
    browser, reported, tmp_path
):
    trace = read_trace(SAMPLE)
    trace.outcome.ending = trace.outcome.OUT_OF_MEMORY
    write_trace(tmp_path / "cut.vtrace", trace)
    report = reported(FITS + SMALL_GRID, tmp_path / "cut.vtrace")
    doubts = {one["id"]: one for one in report["result"]["doubts"]}
    with opened(browser, Path(report["output"])) as page:
        first, *rest = page.locator("#assumptions tbody th").all_inner_texts()
        assert first == "incomplete"
        assert "may or may not fit" in page.inner_text("h1")
        assert doubts[first]["text"] in page.inner_text("#verdict .callout")
        sizes = [max(doubts[one]["more_bytes"], doubts[one]["less_bytes"]) for one in rest]
        assert sizes == sorted(sizes, reverse=True)
        cells = page.locator("#assumptions td.number").all_inner_texts()
        assert (cells[0], cells[-1]) == ("no bound", "none")
        assert cells[1].endswith("iB")


def test_each_device_has_a_row(browser, reported):
    report = reported("--parallel dp --world 2 --grid-gpu a100-40gb --grid-bs 16")
    with opened(browser, Path(report["output"])) as page:
        assert page.locator("#ranks tbody th").all_inner_texts() == ["cuda:0", "cuda:1"]


def test_ranks_are_listed_and_no_failure_is_drawn_on_the_wrong_one(browser, reported, script):
    program = script("""
        import sys
        torch.distributed.init_process_group("nccl")
        rank = torch.distributed.get_rank()
        torch.cuda.set_device(rank)
        ballast = torch.empty(1 << 29 if rank == 0 else 1, device="cuda")
        model = nn.Linear(64, 64 if rank == 0 else 1 << 18).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            model(torch.empty(int(sys.argv[1]), 64).cuda()).exp().sum().backward()
            optimizer.step()
    """)
    program.run(
        "--bs", 24, "--world", 2, "--gpu", "t4", "--steps", 3, arguments=["{bs}"], whole=True
    )
    with opened(browser, Path(reported(ONE_CELL, program.trace)["output"])) as page:
        assert "Rank 0, the fullest of 2, needs" in page.inner_text(".headline")
        assert "This is rank 0, the fullest." in page.inner_text("#timeline")
    with opened(browser, Path(reported("--bs 12000" + ONE_CELL, program.trace)["output"])) as page:
        checked_sum(page)
        assert page.locator("#ranks tbody th").all_inner_texts() == ["rank 0", "rank 1"]
        assert page.locator("#ranks .tag").all_inner_texts() == ["✓ fits", "✕ out of memory"]
        assert "Rank 1 fails" in page.inner_text("#verdict .callout")
        assert "the verdict is for rank 1" in page.inner_text("#timeline")
        assert "no limit" not in page.inner_text("#timeline")
