"""A what-if from one trace, against a trace of the real change on the virtual device."""

import statistics
import zlib

import tomllib

from harness import ROOT, info, peaks, simulate
from reference_models import MODELS, TRACED_BATCH

WHAT_IF_MODELS = (*MODELS, "hf:llama-tiny")
STATED = tomllib.loads((ROOT / "simulator/rules.toml").read_text())["what_if_error"]


def traced_with(traces, model, flags, batch=TRACED_BATCH):
    """Of a flag that is given twice, the last counts. Their order makes no second trace."""
    values = dict(zip(flags.split()[::2], flags.split()[1::2], strict=True))
    return traces(" ".join([model, *(f"{a} {b}" for a, b in sorted(values.items()))]), batch)


def errors(traces, model, traced, change):
    """Allocated and reserved. A flag in `change` replaces the same one in `traced`."""
    real = peaks(info(traced_with(traces, model, f"{traced} {change}")))
    base = traced_with(traces, model, traced)
    predicted = peaks(simulate(base, *change.split(), "--memory", "1TiB"))
    return [ours / theirs - 1 for ours, theirs in zip(predicted, real, strict=True)]


def stated_error(change):
    flag, value, *_ = change.split()
    return STATED[{"--parallel": value, "--gpu": "attention"}.get(flag, flag.removeprefix("--"))]


def table_row(traced, change, found):
    cells = [f"`{traced}`", f"`{change}`", len(found)]
    for peak in (0, 1):
        worst = max(found, key=lambda model: abs(found[model][peak]))
        median = statistics.median(abs(one[peak]) for one in found.values())
        name = f" ({worst.rpartition(':')[2]})" if abs(found[worst][peak]) >= 0.001 else ""
        cells.append(f"{median:.2%}, {found[worst][peak]:+.2%}{name}")
    return f"| {' | '.join(map(str, cells))} |"


def check(traces, full, traced, change, models=WHAT_IF_MODELS):
    """On every model with --full, and else on one. Prints a row of the table in docs/exactness.md.

    `change` is flags with their values, or a dictionary of those by model.
    """
    changes = change if isinstance(change, dict) else dict.fromkeys(models, change)
    chosen = list(changes)
    if not full:
        chosen = [chosen[zlib.crc32(repr((traced, change)).encode()) % len(chosen)]]
    found = {model: errors(traces, model, traced, changes[model]) for model in chosen}
    print(table_row(traced, changes[chosen[0]], found))
    assert max(abs(one) for one, _ in found.values()) <= stated_error(changes[chosen[0]])
    assert max(abs(other) for _, other in found.values()) <= 0.05
    assert not full or statistics.median(abs(other) for _, other in found.values()) <= 0.01
