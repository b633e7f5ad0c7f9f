"""Against what tests/gpu/run recorded on an H100, under PyTorch 2.11."""

import json
import re
import statistics

import pytest

from event_comparison import compare_events
from harness import PYTHON, ROOT, info, peaks, run, simulate, sweep, trace_command

RECORDED = ROOT / "tests/gpu/h100"
# PyTorch 2.11 keeps cuBLAS's workspace between calls.
AS_RECORDED = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}


def rows(part, pattern="*"):
    return [json.loads(one.read_text()) for one in RECORDED.glob(f"{part}/{pattern}.json")]


@pytest.mark.parametrize("real", sorted(RECORDED.glob("*/*.real.vtrace")), ids=lambda one: one.stem)
def test_a_real_trace_replays_to_its_reserved_peak(real):
    assert peaks(simulate(real))[1] == peaks(info(real))[1]


@pytest.mark.parametrize("name", ["llama", "llama-graphs", "resnet50-graphs"])
def test_a_real_trace_has_the_events_of_its_twin(name):
    twins = (RECORDED / f"eager/{name}.{kind}.vtrace" for kind in ("real", "virtual"))
    compared = compare_events(*(run("trace", "events", one).stdout for one in twins))
    assert compared["events"] > 30_000
    assert compared["differing_events"] == 0


@pytest.mark.parametrize("name", ["resnet50-fp16", "gpt2-bf16", "yolov3-off", "vit_b_16-bf16"])
def test_verdicts_where_the_card_really_ran_out(name, tmp_path):
    found, trace = rows("limits", f"{name}-*"), tmp_path / "t.vtrace"
    flags = ("--bs", 16, "--gpu", "h100", "-o", trace)
    run("trace", "run", *found[0]["workload"].split(), *flags, env=AS_RECORDED)
    for row in found:
        neighbour = ("--taken", f"{row['taken_bytes']}B")
        batches = [word for batch, _ in row["tried"] for word in ("--bs", batch)]
        for (_, ran), result in zip(row["tried"], sweep(trace, *neighbour, *batches), strict=True):
            assert result["verdict"] != ("oom" if ran else "fits")
        largest = max(batch for batch, ran in row["tried"] if ran)
        predicted = simulate(trace, *neighbour, "--max-batch")["max_batch"]
        assert predicted == pytest.approx(largest, rel=0.02, abs=1)


def test_the_time_that_plans_added(tmp_path):
    factors, plan = [], tmp_path / "plan.json"
    for model in ("resnet50", "vit_b_16", "gpt2", "yolov3"):
        (plain,), trace = rows("plans", f"{model}-none"), tmp_path / f"{model}.vtrace"
        workload = rows("plans", f"{model}-recompute")[0]["workload"].split()
        run("trace", "run", *workload, "--once", "--gpu", "h100", "-o", trace, env=AS_RECORDED)
        for path in RECORDED.glob(f"plans/{model}-*.plan"):
            plan.write_text(path.read_text())
            added = simulate(trace, "--checkpoint", plan)["step_ms"] - simulate(trace)["step_ms"]
            real = rows("plans", path.stem)[0]["untraced"]["step_ms"] - plain["untraced"]["step_ms"]
            print(f"{path.stem}: {real:.0f} ms, and {added:.0f} predicted")
            factors.append(max(added / real, real / added))
    assert len(factors) == 12
    assert statistics.median(factors) < 1.25
    assert max(factors) < 3


@pytest.mark.parametrize(
    "name", ["sizes_random_multiscale", "sizes_timm_progressive", "worst_trainer_lora"]
)
def test_a_whole_run_does_not_fit_where_it_ran_out(name, tmp_path):
    (row,), (program,) = rows("whole-runs", name), ROOT.glob(f"accuracy/corpus/*/{name}.py")
    assert "out of memory" in row["tight"]["error"]
    flags, words = re.findall(r"trace run (.*) -- python \S+ (.*)", program.read_text())[0]
    command = [f"{flags} --gpu h100 --once", PYTHON, program, *words.split()]
    trace = trace_command(tmp_path, *command, whole=True, env=AS_RECORDED).trace
    room = row["smallest_fitting_bytes"]
    assert simulate(trace, "--memory", f"{room}B")["verdict"] == "close"
    assert simulate(trace, "--memory", f"{room * 5 // 4}B")["verdict"] == "fits"
