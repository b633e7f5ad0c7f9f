import pytest
from check_layers import import_circles, violations


@pytest.mark.parametrize(
    ("path", "include", "allowed"),
    [
        ("simulator/simulator.cpp", '"proto/trace_tables.h"', True),
        ("simulator/simulator.cpp", '"tracer/launcher/launcher.h"', False),
        ("simulator/simulator.cpp", "<cli/terminal.h>", False),
        ("simulator/simulator.cpp", '"simulator/what_if/change.h"', False),
        ("simulator/replay/replay.cpp", '"simulator/timing/timeline.h"', False),
        ("simulator/trial.cpp", '"engine/prediction.h"', False),
        ("program/program.cpp", '"job/job.h"', False),
        ("gate/judge.cpp", '"cli/terminal.h"', False),
        ("cli/simulate.cpp", '"tracer/launcher/launcher.h"', False),
        ("tracer/launcher/launcher.cpp", '"simulator/catalogue/gpu_catalogue.h"', True),
        ("tracer/launcher/launcher.cpp", '"simulator/simulator.h"', False),
        ("tracer/device/memory.cpp", '"proto/trace.pb.h"', False),
        ("tracer/probe/shadow.cpp", "<ATen/ATen.h>", True),
        ("tracer/recorder/recorder.cpp", "<c10/core/Device.h>", False),
        ("proto/trace_file.cpp", '"proto/../cli/terminal.h"', False),
    ],
)
def test_rules(path, include, allowed):
    assert (violations(path, f"#include {include}\n") == []) == allowed


@pytest.mark.parametrize("code", ["one.verdict = Verdict::kFits;", "run_traced(request);"])
def test_only_the_engine_judges_and_runs(code):
    assert violations("engine/answers.cpp", code) == []
    assert violations("analyzer/advice/advice.cpp", code) != []


def test_operators_are_known_by_their_traits():
    assert violations("analyzer/categories.cpp", 'call.op->name() == "aten::mm"') != []
    assert violations("analyzer/categories.cpp", "call.is(Trait::kAdds)") == []


def test_a_circle_of_imports_is_found_also_within_a_function():
    sources = {"p": "", "p.a": "from p import b", "p.b": "import os"}
    assert import_circles(sources) == []
    (found,) = import_circles(sources | {"p.b": "def f():\n    from p.a import g"})
    assert "p.a" in found
    assert "p.b" in found
