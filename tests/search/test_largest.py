"""`--max`, held against whole runs at the value and a little above it."""

import pytest

from searching import dense, runs_whole, search

CARD = "--gpu t4 --memory 8GiB"


@pytest.mark.parametrize("quirks", ["plain", "validates", "validates,few"])
def test_the_largest_batch_runs_and_is_near_the_limit(quirks, tmp_path):
    found = search("--gpu t4,l4 --bs 8 --max bs", dense(quirks))
    assert [one["gpu"] for one in found["options"]] == ["l4", "t4"]
    for one in found["options"]:
        assert one["fits"]
        assert one["confirmed"]
        flags = f"--gpu {one['gpu']} --bs"
        assert runs_whole(tmp_path, f"{flags} {one['batch']}", dense(quirks))
        assert not runs_whole(tmp_path, f"{flags} {int(one['batch'] * 1.06) + 1}", dense(quirks))


def test_a_named_size_keeps_to_what_the_model_takes(tmp_path):
    command = dense("patches", "{width}")
    (one,) = search(f"{CARD} --bs 64 --scale width=224 --max width", command)["options"]
    width = one["sizes"]["width"]
    assert runs_whole(tmp_path, f"{CARD} --bs 64 --scale width={width}", command)
    beyond = -(-int(width * 1.06) // 14) * 14
    assert not runs_whole(tmp_path, f"{CARD} --bs 64 --scale width={beyond}", command)


def test_a_stride_is_found_among_the_divisors_of_the_start():
    command = dense("strides", "{width}")
    (one,) = search(f"{CARD} --bs 1024 --scale width=320 --max width", command)["options"]
    (free,) = search(f"{CARD} --bs 1024 --scale width=320 --max width", dense(width="{width}"))[
        "options"
    ]
    assert one["sizes"]["width"] == free["sizes"]["width"] // 32 * 32 != 320


def test_a_models_own_limit_is_found_once_for_all_cards():
    flags = "--gpu t4,l4,h100 --bs 2 --scale width=512 --max width"
    found = search(flags, dense("limited", "{width}"))
    assert [one["sizes"]["width"] for one in found["options"]] == [2048] * 3
    assert "past the last position" in found["options"][0]["note"]
    assert found["runs"] < 20


def test_what_no_small_run_shows_is_found_by_the_runs():
    (one,) = search("--gpu t4 --memory 2GiB --bs 8 --max bs", dense("spikes"))["options"]
    assert one["batch"] == 40


def test_a_size_that_stops_mattering_is_said_to():
    (one,) = search("--gpu t4 --bs 8 --max bs", dense("flat"))["options"]
    assert "no longer grows" in one["note"]


def test_nothing_fits_even_at_one():
    found = search("--gpu t4 --memory 1GiB --max bs", dense(width=8192), expect=1)
    assert found["options"] == []
    assert "batch 1" in found["obstacles"][0]
