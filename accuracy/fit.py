"""Fits the constants of step time, and writes simulator/timing/fitted.toml. `make fit` runs it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tomllib
from scipy.optimize import least_squares

import timm_rows
from host_times import fit_host
from kernel_model import Grouping, KernelModel, Numbers, toml_of
from operator_tables import OPERATOR_TABLES, take_operators
from tables import DATA
from tracing import ROOT

FITTED = ROOT / "simulator/timing/fitted.toml"
HEADER = """\
# Written by accuracy/fit.py; kernel_constants.h says what each figure is, and docs/step-time.md
# what they were fitted to.
"""
# Those that have shapes, and the card of each.
PROFILES = {
    "a100-part-fwd-b128-mem": "a100-pcie-40gb",
    "h100-bert-small-mem": "h100",
    "h100-qwen1.5-0.5b-mem": "h100",
    "h100-vit-base-mem": "h100",
    "v100-resnet50-train-mem": "v100-32gb",
}
# Errors past this count by their size and not its square, so that odd rows do not steer the fit.
ROBUST_FROM = 0.05
# What it costs to move a constant from its start by a factor of e, against a source's error of 1.
PULL = 2e-4
# Shares stay shares, and no kernel outruns its card's peaks, but for a boosted clock.
AT_MOST = {"last_wave": 1.0, "cache": 0.9, "power_knee": 1.0, "overlap": 8.0}
AT_LEAST = {"slowdown": 0.9, "unaligned": 1.0, "passes": 1.0, "overlap": 1.0}


@dataclass(frozen=True)
class Source:
    """A run of the model's cases. The weights add up to what the source counts for."""

    name: str
    measured: Numbers
    weights: Numbers


def evenly(name: str, measured: Numbers, weight: float) -> Source:
    """Each case counts the same."""
    return Source(name, measured, np.full(len(measured), weight / len(measured)))


def recorded_kernels(model: KernelModel) -> Iterator[Source]:
    """A kernel counts by the root of its time, between counting kernels and counting seconds."""
    recordings = dict.fromkeys(sorted(ROOT.glob("tests/gpu/*/*.real.vtrace")), ("h200", 0.25))
    for name, card in PROFILES.items():
        recordings[DATA / "kineto" / f"{name}.pt.trace.json.gz"] = (card, 0.1)
    for path, (card, weight) in recordings.items():
        times = np.array(model.find(path, Grouping.MEASURED_TASK))
        (timed,) = np.nonzero(times)
        for case in timed:
            model.take(int(case), card)
        roots = np.sqrt(times[timed])
        yield Source(path.name.partition(".pt")[0], times[timed], weight * roots / roots.sum())


def gather(model: KernelModel) -> Iterator[Source]:
    """Whole steps count for most, since they are what is predicted."""
    for table in OPERATOR_TABLES:
        yield evenly(table, take_operators(model, table, "train")[1], 0.5)
    yield from recorded_kernels(model)
    for table, weight in ((timm_rows.TRAINING, 3.0), (timm_rows.INFERENCE, 1.0)):
        rows = timm_rows.for_fitting(table)
        for _, path in rows:
            model.find(path, Grouping.STEP)
            model.take(0, timm_rows.CARD[table])
        yield evenly(table, np.array([row.step_ms / 1e3 for row, _ in rows]), weight)


def leaves(table: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each number, as its table and its key."""
    for key, value in table.items():
        yield from leaves(value) if isinstance(value, dict) else [(table, key)]


def fit(model: KernelModel, sources: list[Source], start: dict[str, Any]) -> dict[str, Any]:
    """Least squares on logarithms, of both the times and the constants. [host] stays as it is."""
    constants = copy.deepcopy(start)
    free = [leaf for leaf in leaves(constants) if leaf[0] is not constants["host"]]
    first = np.log([table[key] for table, key in free])
    measured = np.concatenate([source.measured for source in sources])
    weights = np.concatenate([source.weights for source in sources])

    def residuals(logarithms: Numbers) -> Numbers:
        for (table, key), value in zip(free, np.exp(logarithms), strict=True):
            table[key] = value
        errors = np.log(model.predict(constants) / measured)
        costs = 2 * ROBUST_FROM * (np.hypot(errors, ROBUST_FROM) - ROBUST_FROM)
        pulls = np.sqrt(PULL) * (logarithms - first)
        return np.concatenate([np.sign(errors) * np.sqrt(weights * costs), pulls])

    lowest = np.log([AT_LEAST.get(key, 1e-9) for _, key in free])
    highest = np.log([AT_MOST.get(key, 1e9) for _, key in free])
    residuals(least_squares(residuals, first, bounds=(lowest, highest), max_nfev=25, ftol=1e-4).x)
    return constants


def main() -> None:
    """Prints how near the fit comes to each source."""
    start = tomllib.loads((ROOT / "accuracy/starting_constants.toml").read_text())
    model = KernelModel()
    sources = list(gather(model))
    constants = fit(model, sources, start | {"host": fit_host()})
    FITTED.write_text(HEADER + toml_of(constants, digits=3))
    ends = np.cumsum([len(source.measured) for source in sources])
    for source, predicted in zip(
        sources, np.split(model.predict(constants), ends[:-1]), strict=True
    ):
        median = np.median(np.abs(predicted / source.measured - 1))
        total = predicted.sum() / source.measured.sum() - 1
        print(f"{source.name:28} {len(predicted):5} cases, median {median:5.1%}, sum {total:+6.1%}")


if __name__ == "__main__":
    main()
