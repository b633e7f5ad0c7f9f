"""Gives a rank what its neighbours really sent, where that is small: shapes, counts and objects.

The calls go on to PyTorch as ever, so their events are the real ones. A value is put into the
receiving tensor when the program waits for it.
"""

from __future__ import annotations

import functools
import os
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vramcast import launcher, probe_build
from vramcast.libraries.wrapping import around

if TYPE_CHECKING:
    from vramcast.rank_mail import Mail

distributed: Any = torch.distributed
c10d: Any = distributed.distributed_c10d

_MOST_INTEGER_BYTES = 4 << 20
_MOST_FLOATS = 64  # a loss, and not an activation
_KNOWN, _GUESSED = b"k", b"g"

Delivery = Callable[[], None]
_deliveries: dict[int, tuple[Any, list[Delivery]]] = {}  # by the id of the work, which is kept
_batch = threading.local()


@functools.cache
def mail() -> Mail:
    """This rank's end."""
    from vramcast.rank_mail import Mail

    return Mail()


def is_on() -> bool:
    """Whether other ranks may be run too."""
    return bool(launcher.world() > 1 and os.environ.get("VRAMCAST_MAIL"))


def _is_small(tensor: Tensor) -> bool:
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta or not tensor.numel():
        return False
    most = _MOST_FLOATS * tensor.itemsize if tensor.is_floating_point() else _MOST_INTEGER_BYTES
    return tensor.is_contiguous() and tensor.nbytes <= most


def members_of(group: Any) -> Sequence[int]:
    """Their ranks in the whole job."""
    return list(c10d._world.pg_group_ranks.get(group) or range(group.size()))


def name_of(members: Sequence[int]) -> int:
    """Of their group, and the same on every rank."""
    return zlib.crc32(repr(members).encode())


def _kind(members: Sequence[int], receiver: int | str, tensor: Tensor) -> str:
    return f"{receiver}.{name_of(members)}.{tensor.dtype}.{tensor.numel()}"


def _post(members: Sequence[int], receiver: int | str, tensor: Tensor) -> None:
    values = probe_build.load()[0].values_in(tensor)
    message = b"" if values is None else (_KNOWN if values[1] else _GUESSED) + values[0]
    mail().post(_kind(members, receiver, tensor), message)


def _expect(members: Sequence[int], sender: int, receiver: int | str, tensor: Tensor) -> Delivery:
    place = mail().expect(sender, _kind(members, receiver, tensor))

    @functools.cache
    def deliver() -> None:
        if message := mail().collect(*place):
            probe_build.load()[0].give_values(tensor, message[1:], message[:1] == _KNOWN)

    return deliver


def deliver_at(works: Sequence[Any], deliveries: list[Delivery]) -> None:
    """When the program waits for one of those."""
    if not deliveries:
        return
    if not works or None in works:
        for deliver in deliveries:
            deliver()
        return
    _deliveries.update({id(work): (work, deliveries) for work in works})


def _require_stages(members: Sequence[int], peer: int, *, needs_values: bool) -> None:
    """The stages are the members that are as far apart as these two."""
    own, wish = launcher.rank(), os.environ["VRAMCAST_MAY_WANT"]
    is_wanted = wish == "stages" or (wish == "values" and (needs_values or mail().live))
    if not is_wanted or peer == own or peer in mail().live or own not in members:
        return
    place = members.index(own)
    apart = abs(members.index(peer) - place)
    launcher.call_for_stages(list(members[place % apart :: apart]))


def _exchange(
    group: Any, peer: int, tensor: Tensor, *, sends: bool, is_ring: bool
) -> list[Delivery]:
    members = members_of(group)
    is_metric = _is_small(tensor) and tensor.is_floating_point()
    if not is_ring and not is_metric:
        _require_stages(members, peer, needs_values=not sends and _is_small(tensor))
    if not _is_small(tensor) or peer not in mail().live or peer == launcher.rank():
        return []
    if sends:
        _post(members, peer, tensor)
        return []
    return [_expect(members, peer, launcher.rank(), tensor)]


def _with_peer(call: Any, group: Any, tensors: Any, peer: int, *rest: Any, sends: bool) -> Any:
    if not is_on() or getattr(_batch, "is_open", False):
        return call(group, tensors, peer, *rest)
    other = members_of(group)[peer]
    deliveries = _exchange(group, other, tensors[0], sends=sends, is_ring=False)
    work = call(group, tensors, peer, *rest)
    deliver_at([work], deliveries)
    return work


def _in_batch(call: Any, p2p_op_list: Any) -> Any:
    if not is_on():
        return call(p2p_op_list)
    sent = sorted(one.tensor.shape for one in p2p_op_list if one.op is c10d.isend)
    received = sorted(one.tensor.shape for one in p2p_op_list if one.op is not c10d.isend)
    # A rank that gets what it gives is one of a ring of equals, and stands in for its own peers.
    deliveries = [
        deliver
        for one in p2p_op_list
        for deliver in _exchange(
            one.group or c10d._get_default_group(),
            one.peer,
            one.tensor,
            sends=one.op is c10d.isend,
            is_ring=sent == received,
        )
    ]
    _batch.is_open = True
    try:
        works = call(p2p_op_list)
    finally:
        _batch.is_open = False
    deliver_at(works, deliveries)
    return works


def _broadcast(call: Any, group: Any, tensors: Any, *rest: Any, **named: Any) -> Any:
    work = call(group, tensors, *rest, **named)
    if not is_on() or not isinstance(tensors, list) or not _is_small(tensors[0]) or not rest:
        return work
    members = members_of(group)
    root = members[rest[0].rootRank]
    if root == launcher.rank() and (root == 0 or mail().live):
        _post(members, "all", tensors[0])
    elif mail().hears(root):
        deliver_at([work], [_expect(members, root, "all", tensors[0])])
    return work


def _broadcast_objects(
    call: Any, object_list: Any, src: int | None = None, group: Any = None, *rest: Any, **named: Any
) -> Any:
    """With no message from the root, there would be nothing to unpickle."""
    if launcher.world() and not c10d._rank_not_in_group(group):
        members = members_of(group or c10d._get_default_group())
        root = members[named.get("group_src") or 0] if src is None else src
        if root != c10d.get_rank() and not (is_on() and mail().hears(root)):
            return None
    return call(
        object_list, *(() if src is None and group is None else (src, group)), *rest, **named
    )


def _wait(call: Any, work: Any, *rest: Any, **named: Any) -> Any:
    result = call(work, *rest, **named)
    for deliver in _deliveries.pop(id(work), (None, ()))[1]:
        deliver()
    return result


def watch_messages(group_class: type) -> None:
    """Of ProcessGroup, or of a stand-in that has methods of its own."""
    around(group_class, "send")(functools.partial(_with_peer, sends=True))
    around(group_class, "recv")(functools.partial(_with_peer, sends=False))
    around(group_class, "broadcast")(_broadcast)


def install() -> None:
    """Each hook asks about its run only when it is called."""
    watch_messages(distributed.ProcessGroup)
    for name in ("wait", "is_completed"):
        around(distributed.Work, name)(_wait)
    for name, ours in (
        ("batch_isend_irecv", _in_batch),
        ("broadcast_object_list", _broadcast_objects),
    ):
        around(c10d, name)(ours)
        setattr(distributed, name, getattr(c10d, name))
