"""Its refusals, its text, its report and its Python name."""

import json
import textwrap

import pytest

from harness import PYTHON, refusal, run
from report_browser import chromium, opened
from searching import DENSE, dense

MANY = ",".join(str(1000 + one) for one in range(200))


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("", "either a workload or a command"),
        ("yolov3 --over width=1,2", "no --width"),
        ("yolov3 --over size", "a name and its values"),
        ("yolov3 --over size=64 --over size=96", "twice"),
        ("yolov3 --max size", "--scale size=N"),
        ("yolov3 --max bs --global-batch 8", "nothing to find"),
        ("yolov3 --gpu t4,l4 --price t4=1 --best cost", "--price l4=COST"),
        ("yolov3 --price t4=$1", "no currency"),
        ("yolov3 --price t4=nan", "above 0"),
        ("yolov3 --best speed", "time, cost or gpus"),
        ("yolov3 --tokens many", "takes a count"),
        ("hf:gpt2 --world 6 --over tp=4", "no multiple"),
        ("hf:gpt2 --world 3 --global-batch 8", "evenly"),
        (f"yolov3 --bs {MANY} --world {MANY}", "limited to 10000"),
        (f"hf:gpt2 --over seq={MANY} --over lora=4,8", "limited to 256"),
        (f"yolov3 --max bs --world {MANY}", "limited to 64"),
        ("--max bs -- python train.py", "put {bs}"),
        ("--over seq=1,2 -- python train.py", "no {seq}"),
        ("-- python train.py {seq}", "{seq} has no value"),
        ("-- no-such-program", "no-such-program"),
    ],
    ids=lambda one: one[:40],
)
def test_bad_input_is_refused(flags, told):
    assert told in refusal("vramcast", "search", *flags.split())


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    flags = ["--price", "t4=0.4,a10=0.9", "--bs", "64,2048", "--no-remedies", "-o", "found.json"]
    command = [*dense("<img src=x>\x1b[2J"), "--token=hf_0123456789abcdefghij"]
    return folder, run("vramcast", "search", *flags, *command, cwd=folder)


def test_the_text_has_the_commands_and_no_secret(searched):
    folder, result = searched
    assert f"{DENSE} 64 1024" in result.stdout
    assert "fits, run" in result.stdout
    assert "[1] running on a virtual" in result.stderr
    for text in (result.stdout, result.stderr, (folder / "found.json").read_text()):
        assert "hf_0123" not in text
        assert "\x1b" not in text


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    assert "mine.json" in refusal("vramcast", "search", "yolov3", "-o", tmp_path / "mine.json")
    assert (tmp_path / "mine.json").read_text() == "{}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_takes_the_result_as_shells_save_it(searched, encoding, tmp_path):
    text = (searched[0] / "found.json").read_text()
    (tmp_path / "found.json").write_text(text, encoding=encoding, newline="\r\n")
    shown = run("vramcast", "report", "found.json", "--json", cwd=tmp_path)
    assert json.loads(shown.stdout)["options"] == json.loads(text)["options"]
    (tmp_path / "cut.json").write_text(text[:500])
    assert "damaged" in refusal("vramcast", "report", tmp_path / "cut.json")


def test_the_page_has_the_chart_and_the_grid(searched):
    folder, _ = searched
    run("vramcast", "report", "found.json", cwd=folder)
    with chromium() as browser, opened(browser, folder / "found.report.html") as page:
        assert page.locator("#grid td.fits").count() == 2
        assert page.locator("#grid td.oom").count() == 2
        page.locator("#curve canvas").hover()
        assert "batch 64" in page.locator("#tooltip").inner_text()
        assert "<img src=x>" in page.locator("#best").inner_text()
        assert page.locator("img").count() == 0


def test_python_searches_a_function(tmp_path):
    program = """
        import vramcast

        def train(batch, width):
            import torch

            model = torch.nn.Linear(width, width, device="cuda")
            optimizer = torch.optim.SGD(model.parameters())
            for _ in range(4):
                model(torch.randn(batch, 64, width, device="cuda")).relu().sum().backward()
                optimizer.step()

        if __name__ == "__main__":
            found = vramcast.search(train, gpu=["t4"], over={"width": [512, 2048]}, max="bs")
            narrow, wide = found.options
            assert found and narrow.confirmed and narrow.sizes == {"width": 512}
            print(wide.sizes, 3 < narrow.batch / wide.batch < 6)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(program))
    assert run(PYTHON, "job.py", cwd=tmp_path).stdout == "{'width': 2048} True\n"
