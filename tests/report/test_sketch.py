"""The small timeline that `simulate` and `explain` draw in a terminal."""

import json
import re

import pytest

from harness import GIB, SAMPLE, run, simulate
from report_questions import leaking_snapshot
from terminal_running import in_terminal

TITLE = "\nMemory over time"
EIGHTHS = " ▁▂▃▄▅▆▇█"
MARGIN = 13


def sketch(*flags, command="simulate", trace=SAMPLE, **settings):
    """Its lines, after the title."""
    text = in_terminal("vramcast", command, trace, *flags, **{"NO_COLOR": "1", **settings})
    return text.partition(TITLE)[2].splitlines()[1:]


def heights(lines):
    """Of what is allocated, by column, as shares of the whole height."""
    rows = [line[MARGIN:].ljust(100) for line in lines[:6]]
    return [
        sum(max(EIGHTHS.find(one), 0) for one in column) / 48 for column in zip(*rows, strict=True)
    ]


@pytest.mark.parametrize("command", ["simulate", "explain"])
def test_it_only_adds_to_what_a_pipe_gets(command):
    piped = run("vramcast", command, SAMPLE).stdout
    assert piped.isascii()
    assert "\x1b" not in piped
    assert TITLE not in piped
    assert in_terminal("vramcast", command, SAMPLE, columns=1000).startswith(piped + TITLE)


def test_it_is_to_scale_and_marks_the_peak_in_its_phase():
    result = simulate(SAMPLE)
    lines = sketch()
    assert lines[0].split()[0] == f"{result['peak_reserved_bytes'] / GIB:.2f}"
    share = result["peak_allocated_bytes"] / result["peak_reserved_bytes"]
    assert re.fullmatch(r"( *f+b+o+){3}", lines[6])
    column = lines[7].index("^ peak")
    assert heights(lines)[column - MARGIN] == max(heights(lines)) == pytest.approx(share, abs=0.011)
    worst = result["worst_step"]
    assert lines[6][column] == worst["phase"][0]
    assert len(re.findall("f+", lines[6][: column + 1])) == worst["step"]


def test_it_marks_the_room_and_where_that_runs_out():
    flags = ["--gpu", "2080ti", "--bs", 32]
    result = simulate(SAMPLE, *flags)
    room = result["capacity_bytes"] - result["context_bytes"]
    lines = sketch(*flags)
    (limit,) = (line for line in lines[:6] if "─" in line)
    assert limit.split()[0] == f"{room / GIB:.2f}"
    column = lines[7].index("^ runs out") - MARGIN
    over = [height > room / result["peak_reserved_bytes"] for height in heights(lines)]
    assert column == pytest.approx(over.index(True), abs=1)


def test_one_moment_among_many_is_not_lost(tmp_path):
    lines = sketch(trace=leaking_snapshot(tmp_path, small_blocks=3000))
    assert [height for height in heights(lines) if height > 0.1] == [1]
    assert lines[6].index("^") - MARGIN == heights(lines).index(1)


@pytest.mark.parametrize("columns", [32, 45, 80, 300])
def test_it_keeps_within_the_window(columns):
    widest = max(map(len, sketch("--gpu", "2080ti", "--bs", 32, columns=columns)))
    assert widest == min(columns - 1, 100)


def test_a_narrower_window_gets_none():
    assert sketch(columns=31) == []


def test_colour_is_only_where_it_is_wanted():
    coloured = sketch(NO_COLOR="")
    assert all(line.endswith("\x1b[0m") for line in coloured[:6])
    plain = sketch()
    assert [re.sub("\x1b\\[[;0-9]*m", "", line).rstrip() for line in coloured] == plain
    assert "\x1b" not in "".join(plain)
    assert sketch(NO_COLOR="", TERM="dumb") == plain


def test_a_locale_without_unicode_gets_ascii():
    text = "".join(sketch(LC_ALL="C"))
    assert text.isascii()
    assert text.count("#") > 100


def test_sweeps_and_json_have_none():
    assert sketch("--bs", "8,16") == []
    for command in ("simulate", "explain"):
        assert json.loads(in_terminal("vramcast", command, SAMPLE, "--json"))["schema"] == 1
