"""Samples of the tables of single operators, as cases of the kernel model."""

import json
import random

import numpy as np

from kernel_model import Grouping, KernelModel, Numbers
from tables import CARDS, records
from tracing import TRACES, trace

OPERATOR_TABLES = ("op_linear", "op_bmm", "op_conv", "op_elementwise")
SAMPLE = 1500
# The tables were timed from the host, which adds tens of microseconds. Past this it hardly shows.
SHORTEST_MS = 0.5


def take_operators(model: KernelModel, table: str, split: str) -> tuple[list[str], Numbers]:
    """A label and the measured seconds for each case that it adds."""
    rows = [one for one in records(table) if one["split"] == split]
    rows = [one for one in rows if float(one["latency_ms"]) >= SHORTEST_MS]
    rows = random.Random(0).sample(rows, min(SAMPLE, len(rows)))
    if not rows:
        return [], np.empty(0)
    shape_of = [tuple(one.values())[2:-1] for one in rows]
    shapes = {shape: i for i, shape in enumerate(sorted(set(shape_of)))}
    listed = TRACES / f"{table}-{split}.json"
    TRACES.mkdir(parents=True, exist_ok=True)
    listed.write_text(json.dumps(list(shapes)))
    path = trace("operators.py", {"table": table, "shapes": str(listed)}, "a100-80gb")
    if len(model.find(path, Grouping.MODULE_CALL)) != len(shapes):
        raise RuntimeError(f"{path} does not have a call for each of {len(shapes)} shapes")
    labels = []
    for row, shape in zip(rows, shape_of, strict=True):
        model.take(shapes[shape], CARDS[row["gpu"]])
        labels.append(f"{table[3:]} {' '.join(shape)}, {CARDS[row['gpu']]}")
    return labels, np.array([float(one["latency_ms"]) / 1e3 for one in rows])
