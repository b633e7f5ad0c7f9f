"""--amp, against traces under PyTorch's own autocast."""

import math

import pytest

from harness import PROGRAMS, PYTHON, assumption_names, printed, run, simulate
from what_if_errors import STATED, check

# The limits that docs/what-ifs/precision.md states, with the sign of each error. The temporaries
# of attention's backward pass stay those of the traced kernel.
BEYOND_THE_ERROR = {
    "bf16": {
        "attention_with_narrow_heads": 1,
        "attention_kept_to_math": -1,
        "multihead_attention": 1,
        "float_of_a_part": 1,
    },
    "off": {"attention_with_narrow_heads": 1, "multihead_attention": 1},
}


@pytest.mark.parametrize(("traced", "asked"), [("off", "fp16"), ("fp16", "off"), ("fp16", "bf16")])
def test_real_models(traces, full, traced, asked):
    check(traces, full, f"--amp {traced}", f"--amp {asked}")


def peak_of_each_case(trace, *flags):
    """The most that was requested at once."""
    found, alive = [0], 0
    for line in run("trace", "events", trace, *flags).stdout.splitlines():
        word, *rest = line.split()
        if word == "empty-cache":
            found.append(0)
        elif word in ("allocate", "free"):
            alive += int(rest[0]) if word == "allocate" else -int(rest[0])
            found[-1] = max(found[-1], alive)
    return found[:-1]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("autocast")
    for amp in ("off", "bf16"):
        command = ("--", PYTHON, PROGRAMS / "autocast_cases.py", amp)
        names = printed(run("trace", "run", "-o", folder / f"{amp}.vtrace", *command))
    return names, folder


@pytest.mark.parametrize(("traced", "asked"), [("off", "bf16"), ("bf16", "off")])
def test_each_of_autocasts_rules(cases, traced, asked):
    names, folder = cases
    real = peak_of_each_case(folder / f"{asked}.vtrace")
    predicted = peak_of_each_case(folder / f"{traced}.vtrace", "--amp", asked)
    errors = {name: a / b - 1 for name, a, b in zip(names, predicted, real, strict=True)}
    beyond = {
        name: math.copysign(1, one) for name, one in errors.items() if abs(one) > STATED["amp"]
    }
    assert beyond == BEYOND_THE_ERROR[asked], errors


def test_math_attention_is_named(cases):
    assert "amp-attention" in assumption_names(simulate(cases[1] / "off.vtrace", "--amp", "bf16"))
