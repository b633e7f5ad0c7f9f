"""Lets a rank make its process groups without meeting any other."""

from __future__ import annotations

import datetime
import functools
import inspect
import os
import urllib.parse
from collections.abc import Callable, Sequence
from typing import Any

import torch

from vramcast import launcher
from vramcast.import_hooks import after_import

distributed: Any = torch.distributed
c10d: Any = distributed.distributed_c10d

_ID_BYTES = 128  # of ncclUniqueId
_PATIENCE = datetime.timedelta(seconds=10)  # for a key, which only this process could set


def _announce(members: Sequence[int]) -> None:
    """Tells tracer/device/nccl_communicators.cpp which group its next communicator is of."""
    stride = abs(members[1] - members[0]) if len(members) > 1 else 1
    os.environ["VRAMCAST_GROUP"] = f"{len(members)} {stride}"


class _GroupStore(distributed.Store):  # type: ignore[misc]
    """That of one group. Its first rank sets NCCL's id just before each communicator is made, and
    the others get it, so this knows when that is. It also makes the id up."""

    def __init__(self, store: Any, name: str, members: Sequence[int]) -> None:
        super().__init__()
        self._store = store
        self._prefix = f"{name}//cuda"
        self._announce = functools.partial(_announce, members)

    def set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)
        if key.startswith(self._prefix):
            self._announce()

    def get(self, key: str) -> Any:
        if not key.startswith(self._prefix):
            self.wait([key])
            return self._store.get(key)
        self._announce()
        return self._store.get(key) if self._store.check([key]) else bytes(_ID_BYTES)

    def wait(self, keys: list[str], _timeout: Any = None) -> None:
        self._store.wait([key for key in keys if not key.startswith(self._prefix)], _PATIENCE)

    def clone(self) -> Any:
        return self


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self._store, name)(*arguments)


for _name in ("add", "check", "compare_set", "delete_key", "num_keys"):
    setattr(_GroupStore, _name, _forward(_name))

_stores: list[_GroupStore] = []  # PyTorch keeps only their C++ halves alive


def _patch_new_groups() -> None:
    make = c10d._new_process_group_helper
    signature = inspect.signature(make)

    @functools.wraps(make)
    def make_known(*given: Any, **named: Any) -> Any:
        call = signature.bind(*given, **named)
        size, own, members = call.args[:3]
        if launcher.world() and own is not None and own >= 0:
            name = call.arguments["group_name"]
            _stores.append(_GroupStore(call.arguments["store"], name, members or range(size)))
            call.arguments["store"] = _stores[-1]
            _announce(members or range(size))
        return make(*call.args, **call.kwargs)

    c10d._new_process_group_helper = make_known


def _patch_splits() -> None:
    split = c10d.split_group

    @functools.wraps(split)
    def known_split(
        parent_pg: Any = None, split_ranks: Any = None, *rest: Any, **named: Any
    ) -> Any:
        whole = c10d.get_process_group_ranks(parent_pg or c10d._get_default_group())
        own = c10d.get_rank(parent_pg)
        part = sorted(next((ranks for ranks in split_ranks or () if own in ranks), [own]))
        _announce([whole[one] for one in part])
        return split(parent_pg, split_ranks, *rest, **named)

    c10d.split_group = distributed.split_group = distributed.device_mesh.split_group = known_split
    c10d._get_split_source = lambda *_arguments: None  # new_group() can do without


def _either(real: Any, stand_in: Callable[..., Any]) -> type:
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


class _OwnStore(distributed.HashStore):  # type: ignore[misc]
    def __init__(self, *_arguments: Any, **_options: Any) -> None:
        super().__init__()


def _identical_ranks(_store: Any, rank: int, size: int, *_rest: Any, **_options: Any) -> Any:
    from vramcast.identical_ranks import IdenticalRanks

    return IdenticalRanks(rank, size)


def _patch_meeting() -> None:
    rendezvous = c10d.rendezvous

    def meet_nobody(url: str, rank: int = -1, world: int = -1, **options: Any) -> Any:
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlparse(url).query))
        if world < 0:
            world = int(query.get("world_size") or os.environ.get("WORLD_SIZE") or 1)
        if launcher.world():
            own = rank if rank >= 0 else int(query.get("rank") or launcher.rank())
            return iter([(distributed.HashStore(), own % world, world)])
        if world > 1:
            launcher.say(
                f"waiting for {world - 1} more ranks; `--world {world}` stands in for them"
            )
        return iter(rendezvous(url, rank, world, **options))

    c10d.rendezvous = meet_nobody
    if attach := getattr(c10d, "_maybe_attach_flight_recorder", None):
        c10d._maybe_attach_flight_recorder = lambda *given: launcher.world() or attach(*given)
    c10d.ProcessGroupGloo = _either(c10d.ProcessGroupGloo, _identical_ranks)
    distributed.TCPStore = _either(distributed.TCPStore, _OwnStore)


def _patch_gather() -> None:
    """PyTorch gathers by receiving, so NCCL's stand-in never sees what the root holds."""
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
    """The stand-ins all hold this rank's shards, so together they never make up a whole tensor."""
    validate = planner._validate_global_plan

    def validate_nothing(plans: Any, metadata: Any) -> Any:
        return validate(plans, type(metadata)({}) if launcher.world() else metadata)

    planner._validate_global_plan = validate_nothing


def install() -> None:
    """Each change asks whether this is a rank only when it is used."""
    _patch_meeting()
    _patch_new_groups()
    _patch_splits()
    _patch_gather()
    after_import("torch.distributed.checkpoint.default_planner", _patch_sharded_saves)
