"""Makes the program rank 0 of a distributed job, with no other rank running.

The virtual device stands in for NCCL. What is left is to start one process where a launcher would
start many, and not to wait for the rest.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import urllib.parse
from collections.abc import Callable
from types import ModuleType
from typing import Any

from vramcast import launcher
from vramcast.import_hooks import after_import


def become_rank(world: int, local_world: int) -> None:
    """Sets what torchrun would, for this process and those that it starts."""
    os.environ.update(
        VRAMCAST_IS_RANK="1",
        VRAMCAST_WORLD=str(world),
        VRAMCAST_DEVICES=str(max(local_world, int(os.environ["VRAMCAST_DEVICES"]))),
        WORLD_SIZE=str(world),
        LOCAL_WORLD_SIZE=str(local_world),
        GROUP_WORLD_SIZE=str(world // local_world),
        ROLE_WORLD_SIZE=str(world),
        MASTER_ADDR="127.0.0.1",
        TORCHELASTIC_RUN_ID="none",  # tells Lightning not to start the ranks itself
        TORCHELASTIC_RESTART_COUNT="0",
        TORCH_NCCL_RANKS_PER_ROOT=str(1 << 20),  # or it waits for ids from other roots
        **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), "0"),
    )
    os.environ.setdefault("MASTER_PORT", "29500")


def _launch_one(config: Any, entrypoint: Any, arguments: list[Any], **_options: Any) -> Any:
    world = launcher.world() or config.nproc_per_node * config.max_nodes
    become_rank(world, min(config.nproc_per_node, world))
    if callable(entrypoint):
        return {0: entrypoint(*arguments)}
    words = [str(word).replace("${local_rank}", "0") for word in arguments]
    if status := subprocess.call([entrypoint, *words]):
        sys.exit(status if status > 0 else 128 - status)
    return {0: None}


def _patch_torchrun(api: Any) -> None:
    api.launch_agent = _launch_one


def _patch_spawn(multiprocessing: Any) -> None:
    module: Any = sys.modules["torch.multiprocessing.spawn"]
    start = module.start_processes

    @functools.wraps(start)
    def start_one(function: Any, args: Any = (), nprocs: int = 1, *rest: Any, **named: Any) -> Any:
        return start(function, args, 1 if launcher.world() else nprocs, *rest, **named)

    module.start_processes = multiprocessing.start_processes = start_one


def _patch_process_groups(distributed: Any) -> None:
    c10d = distributed.distributed_c10d
    rendezvous, gloo, tcp_store = c10d.rendezvous, c10d.ProcessGroupGloo, distributed.TCPStore

    def meet_nobody(url: str, rank: int = -1, world: int = -1, **options: Any) -> Any:
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlparse(url).query))
        if world < 0:
            world = int(query.get("world_size") or os.environ.get("WORLD_SIZE") or 1)
        if launcher.world():
            return iter([(distributed.HashStore(), 0, world)])
        if world > 1:
            launcher.say(
                f"waiting for {world - 1} more ranks; `--world {world}` stands in for them"
            )
        return iter(rendezvous(url, rank, world, **options))

    class OwnStore(distributed.HashStore):  # type: ignore[misc]
        def __init__(self, *_arguments: Any, **_options: Any) -> None:
            super().__init__()

    def either(real: Any, stand_in: Callable[..., Any]) -> type:
        """A class that passes for the real one, and makes the stand-in once this is a rank."""
        classes = {real}

        class Either(type):
            def __call__(cls, *arguments: Any, **options: Any) -> Any:
                made = (stand_in if launcher.world() else real)(*arguments, **options)
                classes.add(type(made))
                return made

            def __instancecheck__(cls, instance: Any) -> bool:
                return isinstance(instance, tuple(classes))

            def __getattr__(cls, name: str) -> Any:
                return getattr(real, name)

        return Either(real.__name__, (), {})

    def identical_ranks(_store: Any, rank: int, size: int, *_rest: Any, **_options: Any) -> Any:
        from vramcast.identical_ranks import IdenticalRanks

        return IdenticalRanks(rank, size)

    c10d.rendezvous = meet_nobody
    if attach := getattr(c10d, "_maybe_attach_flight_recorder", None):
        c10d._maybe_attach_flight_recorder = lambda *given: launcher.world() or attach(*given)
    c10d.ProcessGroupGloo = either(gloo, identical_ranks)
    distributed.TCPStore = either(tcp_store, OwnStore)


def _patch_gather(distributed: Any) -> None:
    """PyTorch gathers by receiving, so NCCL's stand-in never sees what the root holds."""
    c10d = distributed.distributed_c10d
    gather = c10d.gather

    @functools.wraps(gather)
    def gather_copies(tensor: Any, gather_list: Any = None, *rest: Any, **named: Any) -> Any:
        work = gather(tensor, gather_list, *rest, **named)
        if launcher.world():
            for part in gather_list or ():
                part.detach().copy_(tensor.detach())
        return work

    c10d.gather = distributed.gather = gather_copies


def _patch_sharded_saves(planner: Any) -> None:
    """The stand-ins all hold rank 0's shards, so together they never make up a whole tensor."""
    validate = planner._validate_global_plan

    def validate_nothing(plans: Any, metadata: Any) -> Any:
        return validate(plans, type(metadata)({}) if launcher.world() else metadata)

    planner._validate_global_plan = validate_nothing


def _patch_splits(distributed: Any) -> None:
    """The size of a part is known only to its ranks together, so NCCL's stand-in is told it."""
    c10d = distributed.distributed_c10d
    split = c10d.split_group

    @functools.wraps(split)
    def sized_split(
        parent_pg: Any = None, split_ranks: Any = None, *rest: Any, **named: Any
    ) -> Any:
        own = next((ranks for ranks in split_ranks or () if 0 in ranks), [0])
        os.environ["VRAMCAST_SPLIT_RANKS"] = str(len(own))
        return split(parent_pg, split_ranks, *rest, **named)

    c10d.split_group = distributed.split_group = distributed.device_mesh.split_group = sized_split
    c10d._get_split_source = lambda *_arguments: None  # new_group() can do without


def stand_in_for_other_ranks(torch: ModuleType) -> None:
    """Called once PyTorch is imported."""
    if torch.distributed.is_available():
        _patch_process_groups(torch.distributed)
        _patch_gather(torch.distributed)
        _patch_splits(torch.distributed)
        _patch_spawn(torch.multiprocessing)
        after_import("torch.distributed.checkpoint.default_planner", _patch_sharded_saves)
        after_import("torch.distributed.launcher.api", _patch_torchrun)
