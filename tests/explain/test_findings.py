"""Each finding, on a program that has the fault and on its corrected twin."""

import os

import pytest

from harness import PROGRAMS, PYTHON, answer, marked_line, run, trace_command

FAULTS = PROGRAMS / "faults.py"


def explained(folder, *arguments, card=()):
    return answer("explain", trace_command(folder, "", PYTHON, FAULTS, *arguments).trace, *card)


@pytest.mark.parametrize(
    ("program", "finding"),
    [
        ("kept_results", "growth"),
        ("kept_graphs", "growth"),
        ("validation", "gradients-on"),
        ("outputs", "stale-outputs"),
        ("gradients", "stale-gradients"),
        ("foreach", "foreach-peak"),
        ("logits", "logits-copies"),
        ("attention", "math-attention"),
        ("broadcast", "cast-broadcast"),
        ("padding", "saved-twice"),
        ("composed", "saved-twice"),
        ("leaky", "could-be-in-place"),
        ("product", "expanded-operand"),
        ("spare", "unused-copy"),
    ],
)
def test_a_fault_is_found_at_its_line_and_saves_what_its_twin_does(tmp_path, program, finding):
    faulty, fixed = explained(tmp_path, program), explained(tmp_path, program, "fixed")
    found = faulty["findings"][0]
    assert found["id"] == finding
    assert marked_line(FAULTS, program) in (found["source"], found["kept_at"])
    assert f"# {program}" in found["source_text"] + (found["kept_at_text"] or "")
    assert fixed["findings"] == []
    saved = faulty["peak_allocated_bytes"] - fixed["peak_allocated_bytes"]
    assert found["bytes"] == pytest.approx(saved, rel=0.1)


@pytest.mark.parametrize(
    ("program", "finding"), [("fragmentation", "fragmentation"), ("pools", "two-pools")]
)
def test_waste_in_the_allocator_is_found_at_its_line(tmp_path, program, finding):
    faulty, fixed = (
        explained(tmp_path, program, *twin, card=("--memory", "3GiB")) for twin in ([], ["fixed"])
    )
    found = faulty["findings"][0]
    assert (found["id"], found["source"]) == (finding, marked_line(FAULTS, program))
    assert fixed["findings"] == []
    saved = faulty["peak_reserved_bytes"] - fixed["peak_reserved_bytes"]
    assert 0.5 * saved < found["bytes"] < 1.25 * saved


@pytest.mark.parametrize("amp", ["off", "fp16"])
@pytest.mark.parametrize("model", ["torchvision:resnet50", "hf:gpt2", "yolov3"])
def test_healthy_loops_raise_no_alarm(traces, model, amp):
    assert answer("explain", traces(f"{model} --amp {amp}", 16))["findings"] == []


def test_what_a_library_costs_is_only_a_hint(traces):
    hints = answer("explain", traces("hf:gpt2 --amp off", 16))["hints"]
    (composed,) = (one for one in hints if one["id"] == "saved-twice")
    assert composed["source"].startswith("transformers/activations.py:")


def test_an_activation_in_place_saves_nothing_twice(traces):
    explained = answer("explain", traces("timm:tf_efficientnet_b4 --size 512", 4))
    assert explained["findings"] == explained["hints"] == []


def test_labels_by_anchors_or_by_detections_are_not_quadratic(script):
    program = script("""
        model = nn.Linear(4, 4).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        anchors = torch.zeros(300, 4).cuda()
        while True:
            labels = torch.zeros(7, 4).cuda()
            boxes = model(torch.empty(500, 4, device="cuda"))
            found = boxes[boxes[:, 0] > 0]
            ((labels[:, None] - found).sum() + (labels[:, None] - anchors).sum()).backward()
            optimizer.step()
    """)
    program.run()
    explained = answer("explain", program.trace)
    assert explained["findings"] == []
    assert {(one["power"], one["size"]) for one in explained["data_shapes"]} == {(1, 7), (1, 500)}
    # The mask has no more to pick.
    assert {one["fails_at"] for one in explained["data_shapes"] if one["size"] == 500} == {None}


def test_two_passes_a_moving_average_and_a_list_of_losses_are_no_faults(script):
    program = script("""
        model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024)).cuda()
        average = __import__("copy").deepcopy(model).requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters())
        losses = []
        def step():
            for _ in range(2):
                views = torch.empty(2, 4096, 1024, device="cuda")
                (model(views[0]) * model(views[1])).sum().backward()
                losses.append(views.sum())
            optimizer.step()
            optimizer.zero_grad()
            weights = [one.data for one in model.parameters()]
            torch._foreach_lerp_(list(average.parameters()), weights, 0.1)
        while True:
            step()
    """)
    program.run()
    assert answer("explain", program.trace)["findings"] == []


def test_the_size_at_which_a_quadratic_loss_fails(tmp_path):
    """Case D. It is held against runs with that many labels, on a card that can run out."""
    program = PROGRAMS / "assignment_loss.py"

    def traced(*arguments, flags="", **options):
        flags = f"--gpu 2080ti --bs 1 {flags}"
        return trace_command(tmp_path, flags, PYTHON, program, *arguments, **options).trace

    trace = traced(7, flags="--steps 1")
    first_lines = "\n".join(run("vramcast", "explain", trace).stdout.splitlines()[:10])
    assert "quadratic" in first_lines
    assert os.path.relpath(marked_line(program, "pairs")) in first_lines
    worst = answer("explain", trace)["data_shapes"][0]
    assert (worst["power"], worst["size"]) == (2, 7)
    assert worst["origin"] == marked_line(program, "labels")
    traced(int(worst["fails_at"] * 0.95), flags="--enforce")
    traced(int(worst["fails_at"] * 1.05), flags="--enforce", expect=3)

    chunked = answer("explain", traced(7, "chunked"))
    assert chunked["findings"] == []
    assert {one["power"] for one in chunked["data_shapes"]} == {1}


def test_a_cast_that_the_compiler_makes_of_a_fake_tensor(tmp_path):
    program = (PYTHON, PROGRAMS / "pytorch_planners.py", "hf:gpt2", 2, "budget", 1)
    trace = trace_command(tmp_path, "--steps 2", *program).trace
    assert "operator aten::_to_copy\n" in run("trace", "events", trace).stdout
    assert "frozen-cast" not in {one["id"] for one in answer("explain", trace)["findings"]}


def test_what_a_wrapper_saves_is_not_held_too_long(script):
    program = script("""
        from torch.testing._internal.two_tensor import TwoTensor
        layers = (one for _ in range(8) for one in (nn.Linear(2048, 2048), nn.GELU()))
        model = nn.Sequential(*layers).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            optimizer.zero_grad()
            x = torch.empty(16384, 2048, device="cuda")
            model(TwoTensor(x, x.clone())).sum().backward()
            optimizer.step()
    """)
    program.run()
    found = answer("explain", program.trace)
    assert "held-too-long" not in {one["id"] for one in found["findings"] + found["hints"]}
