"""Which rows of the timm tables are fitted on, which are held out, and their traces."""

import collections
import functools
import random
import warnings
from dataclasses import dataclass
from pathlib import Path

from tables import records
from tracing import TraceError, ask, in_parallel, trace

TRAINING, INFERENCE = "time_timm_train_3090", "time_timm_infer_4090"
CARD = {TRAINING: "3090", INFERENCE: "4090"}
SEED = 0
# So that the many sizes of one design do not outweigh the others.
MOST_FITTED_OF_A_FAMILY = {TRAINING: 5, INFERENCE: 2}


@dataclass(frozen=True)
class TimmRow:
    """One measurement."""

    table: str
    model: str
    family: str  # the module of timm that defines it
    batch: int
    size: int
    parameters: float
    step_ms: float


@functools.cache
def rows_of(table: str) -> list[TimmRow]:
    """Those whose model the installed timm still has, under that name or a newer one."""
    import timm

    warnings.simplefilter("ignore")
    renamed = timm.models.get_deprecated_models()
    kind = "train" if table == TRAINING else "infer"
    return [
        TimmRow(
            table,
            row["model"],
            timm.model_entrypoint(renamed.get(row["model"], row["model"])).__module__,
            int(row[f"{kind}_batch_size"]),
            int(row[f"{kind}_img_size"]),
            float(row["param_count"]) * 1e6,
            float(row[f"{kind}_step_time"]),
        )
        for row in records(table)
        if timm.is_model(renamed.get(row["model"], row["model"]))
    ]


@functools.cache
def fitted_families() -> frozenset[str]:
    """Every other family, by size, from the second. Both tables are split alike."""
    sizes = collections.Counter(row.family for row in rows_of(TRAINING))
    sizes.update(dict.fromkeys({row.family for row in rows_of(INFERENCE)} - set(sizes), 0))
    return frozenset(sorted(sizes, key=lambda family: (-sizes[family], family))[1::2])


def shuffled(table: str) -> list[TimmRow]:
    """Always in the same order."""
    rows = rows_of(table)
    return random.Random(SEED).sample(rows, len(rows))


def trace_of(row: TimmRow) -> Path | None:
    """None if today's model of that name is another, or does not run at that size."""
    settings = {
        "model": row.model,
        "batch": row.batch,
        "size": row.size,
        "trains": row.table == TRAINING,
    }
    try:
        path = trace("timm_benchmark.py", settings, CARD[row.table], ["--steps", "all"])
    except TraceError as error:
        print(f"left out: {error}")
        return None
    parameters = ask("trace", "info", path)["parameters"]
    return path if abs(parameters - row.parameters) <= 0.01 * row.parameters + 5000 else None


def traced(rows: list[TimmRow], count: int) -> list[tuple[TimmRow, Path]]:
    """The first `count` of the rows that can be traced."""
    found: list[tuple[TimmRow, Path]] = []
    while rows and len(found) < count:
        wanted, rows = rows[: count - len(found)], rows[count - len(found) :]
        paths = in_parallel(trace_of, wanted)
        found += [(row, path) for row, path in zip(wanted, paths, strict=True) if path]
    return found


def for_fitting(table: str) -> list[tuple[TimmRow, Path]]:
    """A few of each fitted family."""
    seen: collections.Counter[str] = collections.Counter()
    rows = []
    for row in shuffled(table):
        seen[row.family] += 1
        if row.family in fitted_families() and seen[row.family] <= MOST_FITTED_OF_A_FAMILY[table]:
            rows.append(row)
    return traced(rows, len(rows))


def held_out(table: str, count: int) -> list[tuple[TimmRow, Path]]:
    """A seeded sample of the other families."""
    return traced([row for row in shuffled(table) if row.family not in fitted_families()], count)
