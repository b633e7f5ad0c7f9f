"""The page, in Chromium. `opened` fails a test whose page asks for anything, or logs anything."""

import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor

from harness import DATA, GIB, MIB, PROGRAMS, PYTHON, needs_data, trace_command
from report_browser import drawn, opened
from report_questions import FAILS, FITS, SMALL_GRID, leaking_snapshot
from snapshot_making import block, entry, frames, saved, segment, snapshot

ALL_SECTIONS = "verdict timeline contents findings advice curve grid segments assumptions"


def size_text(count):
    power = min((count.bit_length() - 1) // 10, 3)
    return f"{count / 1024**power:.2f} {' KMG'[power]}iB" if power > 0 else f"{count} bytes"


def sections(page):
    return page.locator("section").evaluate_all("(all) => all.map((one) => one.id).join(' ')")


def rows(page, selector):
    """The first line of each row's name, and its size."""
    lines = (text.split("\n") for text in page.locator(selector).all_inner_texts())
    return {row[0]: next(one for one in row if re.fullmatch(r"[\d.]+ \w+", one)) for row in lines}


def painted(page, section, colour):
    """By row and column of a section's canvas, whether it has one of the theme's colours."""
    picture = Image.open(io.BytesIO(page.locator(f"#{section} canvas").screenshot()))
    style = f"getComputedStyle(document.body).getPropertyValue('--{colour}')"
    return (np.array(picture.convert("RGB")) == ImageColor.getrgb(page.evaluate(style))).all(axis=2)


def moments_shown(page):
    return int(re.search(r"[\d,]+", page.inner_text(".shown"))[0].replace(",", ""))


@pytest.fixture
def failing(browser, reported):
    report = reported(FAILS)
    with opened(browser, Path(report["output"])) as page:
        yield report, page


def test_it_says_what_the_json_says(failing):
    report, page = failing
    result = report["result"]
    assert sections(page) == ALL_SECTIONS
    assert page.inner_text("h1") == "Batch 24 runs out of memory on NVIDIA GeForce RTX 2080 Ti"
    verdict = page.inner_text("#verdict")
    assert f"{size_text(-result['margin_bytes'])} short" in verdict
    assert f"Largest batch\n{result['max_batch']}\n" in verdict
    for text in (
        size_text(result["peak_device_bytes"]),
        *map(result["oom"].get, ("source", "module")),
    ):
        assert text in verdict
    assert page.locator("#advice article h3").all_inner_texts() == [
        f"{number}. {' + '.join(option['changes'])}"
        for number, option in enumerate(report["advice"]["options"], 1)
    ]
    untried = [one["change"] for one in report["advice"]["untried"]]
    assert page.locator(".untried dt").all_inner_texts() == untried
    words = {"fits": "✓ fits", "close": "≈ close", "oom": "✕ out of memory"}
    cells = [one["verdict"] for card in report["grid"]["cards"] for one in card["results"]]
    assert set(cells) == set(words)
    assert page.locator("#grid td strong").all_inner_texts() == [words[one] for one in cells]
    assert size_text(-result["margin_bytes"]) in page.inner_text("#grid td.asked")
    assert page.locator("#assumptions tbody tr").count() == len(result["doubts"])


@pytest.mark.parametrize(
    "flags",
    [
        "--amp bf16 --checkpoint every:1",
        "--cuda-graphs alternate",
        "--parallel dp --world 2",
        "--parallel fsdp --world 4 --alloc-conf expandable_segments:True",
    ],
)
def test_the_blocks_that_it_draws_add_up_to_the_peak(browser, reported, flags):
    report = reported(f"{flags} --grid-gpu a100-40gb --grid-bs 16")
    explained = report["explain"]
    modules = Counter()
    for one in explained["modules"]:
        modules[(one["name"] or "outside any module").split(".")[0]] += one["bytes"]
    with opened(browser, Path(report["output"])) as page:
        assert " ".join(flags.split()[:2]) in page.locator("#verdict .tag").all_inner_texts()
        shown = rows(page, ".share.category")
        assert shown["in tensors"] == size_text(explained["peak_allocated_bytes"])
        sizes = [size_text(size) for size in sorted(explained["categories"].values()) if size]
        assert list(shown.values())[: len(sizes) + 1] == [*sizes[::-1], shown["in tensors"]]
        tops = rows(page, ".tree > .share, .tree > details > .share")
        assert tops == {name: size_text(size) for name, size in modules.items()}
        page.get_by_role("button", name="By line").click()
        line = explained["lines"][0]
        assert rows(page, ".details .share")[line["source"]] == size_text(line["bytes"])

        free = painted(page, "segments", "cache").sum()
        used = sum(
            painted(page, "segments", key).sum()
            for key in explained["categories"]
            if explained["categories"][key] > 50 * MIB
        )
        figures = re.findall(r"([\d.]+) ([MG])iB", page.inner_text("#segments > p"))
        whole, unused = (float(n) * {"M": MIB, "G": 1024 * MIB}[unit] for n, unit in figures[:2])
        assert whole - unused == pytest.approx(explained["peak_allocated_bytes"], abs=11 * MIB)
        assert free / (free + used) == pytest.approx(unused / whole, abs=0.04)


def test_the_chart_is_to_scale_and_fails_where_it_meets_the_capacity(failing):
    report, page = failing
    activations = painted(page, "timeline", "activations")
    (dashed,) = np.flatnonzero(painted(page, "timeline", "text").sum(axis=1) > 300)[:1]
    floor = np.flatnonzero(painted(page, "timeline", "outside").sum(axis=1) > 1000).max() + 1
    tallest = activations.sum(axis=0).max() / (floor - dashed)
    share = report["explain"]["categories"]["activations"] / report["result"]["capacity_bytes"]
    assert tallest == pytest.approx(share, rel=0.02)
    (failure,) = np.flatnonzero(painted(page, "timeline", "oom").sum(axis=0) > 200)[:1]
    assert failure == pytest.approx(np.flatnonzero(activations[dashed - 3])[0], abs=20)


def test_hovering_names_tensors_and_lines_and_a_click_lists_them(failing):
    _, page = failing
    chart = page.locator("#timeline canvas")
    in_a_forward_pass = {"x": 530, "y": 250}
    chart.hover(position=in_a_forward_pass)
    tooltip = page.inner_text("#tooltip")
    assert tooltip.startswith("step 2, forward pass")
    assert "of saved activations" in tooltip
    assert re.search(r"Float\[16,\d+,\d+,\d+\] in \S+\n.*\n.* at \S+darknet\.py:\d+", tooltip)
    at_the_peak = page.inner_text("#contents")
    chart.click(position=in_a_forward_pass)
    assert f"{rows(page, '.share.category')['in tensors']} allocated" in tooltip
    assert page.inner_text("#contents") != at_the_peak
    page.get_by_role("button", name="Back to the peak").click()
    assert page.inner_text("#contents") == at_the_peak

    page.locator("#segments canvas").hover(position={"x": 20, "y": 8})
    assert "In a segment of" in page.inner_text("#tooltip")
    page.locator("#curve canvas").scroll_into_view_if_needed()
    drawn(page)
    page.locator("#curve canvas").hover(position={"x": 1100, "y": 235})
    assert page.inner_text("#tooltip").endswith("0.00 ms (0%)")


def test_it_zooms_by_drag_wheel_button_and_key(failing):
    _, page = failing
    chart = page.locator("#timeline canvas")
    whole = moments_shown(page)
    chart.drag_to(chart, source_position={"x": 400, "y": 200}, target_position={"x": 505, "y": 200})
    dragged = moments_shown(page)
    assert dragged == pytest.approx(whole / 10, rel=0.05)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function(
        f"() => !document.querySelector('.shown').innerText.startsWith('{dragged:,}')"
    )
    assert moments_shown(page) < dragged
    page.get_by_role("button", name="Whole run").click()
    assert moments_shown(page) == whole
    chart.press("+")
    assert moments_shown(page) == whole // 2
    for _ in range(12):
        chart.press("+")
    assert moments_shown(page) == 12
    chart.press("ArrowRight")
    assert "chosen moment" in page.inner_text("#contents h2")
    chart.dblclick()
    assert moments_shown(page) == whole


def test_an_activation_that_outlives_its_backward_pass_changes_colour(browser, reported, script):
    program = script("""
        model = nn.Sequential(nn.Linear(1024, 4096), nn.Sigmoid()).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            optimizer.zero_grad()
            result = model(torch.empty(8192, 1024).cuda())
            result.sum().backward()
            optimizer.step()
    """)
    program.run("--bs", 3)  # no tensor has that batch
    report = reported("--grid-gpu t4", program.trace)
    assert [one["part"] for one in report["left_out"]] == ["other batch sizes"]
    with opened(browser, Path(report["output"])) as page:
        assert rows(page, ".share.category")["saved activations"] == "128.00 MiB"
        chart = page.locator("#timeline canvas")
        chart.click(position={"x": chart.bounding_box()["width"] - 2, "y": 100})
        at_the_end = rows(page, ".share.category")
        assert "saved activations" not in at_the_end
        assert at_the_end["other tensors"] == "128.00 MiB"


def test_a_finding_has_its_lines_and_its_remedy(browser, reported, tmp_path):
    trace = trace_command(tmp_path, "", PYTHON, PROGRAMS / "faults.py", "gradients").trace
    report = reported("--grid-gpu t4", trace)
    (finding,) = report["explain"]["findings"]
    with opened(browser, Path(report["output"])) as page:
        for part in ("source", "source_text", "kept_at", "kept_at_text", "remedy"):
            assert finding[part].replace("`", "") in page.inner_text("#findings")


def test_one_moment_among_many_is_not_lost(browser, reported, tmp_path):
    report = reported("", leaking_snapshot(tmp_path, small_blocks=30_000))
    assert report["advice"] is None
    with opened(browser, Path(report["output"])) as page:
        assert sections(page) == "verdict timeline contents grid segments assumptions"
        for one in report["left_out"]:
            assert one["part"] in page.inner_text("#assumptions")
        assert moments_shown(page) > 60_000
        (spike,) = np.flatnonzero(painted(page, "timeline", "tensors").sum(axis=0) > 100)
        page.locator("#timeline canvas").hover(position={"x": spike + 0.5, "y": 100})
        assert "512.00 MiB allocated" in page.inner_text("#tooltip")
        assert "/job/train.py:9" in page.inner_text("#tooltip")


@needs_data
@pytest.mark.parametrize(
    ("recording", "flags", "has"),
    [
        ("snapshots/nca2d-infer.pickle.gz", "--gpu t4", "It fails, asking for"),
        ("snapshots/legacy-format-state-only.pickle.gz", "", "before the recording"),
        ("snapshots/xl-fwd-bf16-expandable.pickle.gz", "--gpu 4090", "a larger card"),
        ("kineto/v100-resnet50-train-mem.pt.trace.json.gz", "", "no bound to its error"),
    ],
)
def test_recordings_from_real_gpus(browser, reported, recording, flags, has):
    report = reported(flags, DATA / recording)
    with opened(browser, Path(report["output"])) as page:
        assert has in page.inner_text("main")
        assert not re.search(r"NaN|undefined|null|\[object", page.inner_text("main"))
        assert "curve" not in sections(page)
        peak = size_text(report["result"]["peak_allocated_bytes"])
        assert peak in rows(page, ".share.category").values()


def test_a_recorded_failure_on_a_card_with_no_name(browser, reported, tmp_path):
    refused = {"action": "oom", "size": GIB, "stream": 0, "device_free": MIB, "frames": frames(7)}
    history = [entry("segment_alloc", 0, GIB), entry("alloc", 0, GIB), refused]
    path = saved(tmp_path, snapshot([segment(0, GIB, block(0, GIB))], history))
    with opened(browser, Path(reported("", path)["output"])) as page:
        assert page.inner_text("h1") == "This job runs out of memory on the recorded card"
        assert "asking for 1.00 GiB with 1.00 MiB free" in page.inner_text("#verdict")
        assert "/job/train.py:7" in page.inner_text("#verdict")
        assert painted(page, "timeline", "oom").sum(axis=0).max() > 200


def test_what_there_was_no_time_for_is_said(browser, reported):
    report = reported(FAILS + " --time-limit 1e-9")
    with opened(browser, Path(report["output"])) as page:
        assert page.locator("#grid td").all_inner_texts().count("not reached") == 5
        assert "Time ran out" in page.inner_text("#grid")
        assert "Time ran out" in page.inner_text("#advice")


def test_it_follows_the_theme_and_fits_a_phone(browser, reported):
    with opened(browser, Path(reported(FITS)["output"]), "dark", size=(360, 740)) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        def brightness():
            assert painted(page, "timeline", "activations").sum() > 2000
            return np.array(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean()

        assert brightness() < 70
        page.get_by_role("button", name="Light / dark").click()
        assert brightness() > 200


def test_a_small_job_is_not_drawn_as_a_sliver(browser, reported):
    with opened(browser, Path(reported("--gpu h100" + SMALL_GRID)["output"])) as page:
        assert painted(page, "timeline", "activations").sum(axis=0).max() > 150
        page.get_by_role("button", name="Whole card").click()
        assert painted(page, "timeline", "activations").sum(axis=0).max() < 40
        assert painted(page, "timeline", "text").sum(axis=1).max() > 300


def test_a_damaged_page_says_so_and_the_watch_for_errors_notices(browser, reported, tmp_path):
    damaged = tmp_path / "damaged.html"
    damaged.write_text(Path(reported(FITS)["output"]).read_text().replace('zlib">e', 'zlib">A'))
    with pytest.raises(RuntimeError, match="not silent"), opened(browser, damaged) as page:
        said = page.inner_text("main")
    assert "the file is damaged" in said
