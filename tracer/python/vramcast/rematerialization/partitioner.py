"""Stands around Inductor's partitioner, which decides what a compiled graph saves."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torch import fx
from torch._functorch.partitioners import (
    _size_of,
    min_cut_rematerialization_partition,
    must_recompute,
)
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomPartitionerFn, get_hash_for_files

from vramcast.rematerialization import compiled_copies, compiled_offloading, marks

_NEGLIGIBLE = 1 / 256  # of the largest tensor of its run


def _keep_small_results(joint: fx.GraphModule) -> None:
    """Such as a norm's statistics, which take a whole pass over its input to make again."""
    runs: defaultdict[int, dict[fx.Node, int]] = defaultdict(dict)
    for node in joint.graph.nodes:
        is_ours = marks.NODE_RECOMPUTED in node.meta.get("custom", {})
        if is_ours and must_recompute(node) and "val" in node.meta:
            runs[node.meta.get("ac_graph_id", 0)][node] = _size_of(node)
    for sizes in runs.values():
        limit = max(sizes.values()) * _NEGLIGIBLE
        for node in (one for one, size in sizes.items() if size < limit):
            # One result of an operator that is run again anyway comes with the others.
            if node.target is not operator.getitem or not must_recompute(node.all_input_nodes[0]):
                del node.meta["recompute"]


class _Partitioner(CustomPartitionerFn):
    def __init__(self, inner: CustomPartitionerFn | None) -> None:
        self._inner = inner

    def __call__(
        self, gm: fx.GraphModule, joint_inputs: Sequence[object], **keywords: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        _keep_small_results(gm)
        partition: Any = self._inner or min_cut_rematerialization_partition
        forward, backward = partition(gm, joint_inputs, **keywords)
        # A tensor on the host would keep the graph from being captured.
        if not config.triton.cudagraphs:
            compiled_offloading.offload(forward, backward, keywords["num_fwd_outputs"])
        return forward, backward

    def uuid(self) -> Any:
        """For the compiler's caches; None turns them off."""
        inner = self._inner.uuid() if self._inner else ""
        files = __file__, compiled_offloading.__file__, compiled_copies.__file__
        return None if inner is None else (get_hash_for_files(files), inner)


def install() -> None:
    """It leaves a graph that has no marks as it is."""
    if not isinstance(config.custom_partitioner_fn, _Partitioner):
        config.custom_partitioner_fn = _Partitioner(config.custom_partitioner_fn)
