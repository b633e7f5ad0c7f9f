"""What a PyTorch function does to its arguments, as far as its name and its schema tell."""

from __future__ import annotations

import enum
import types
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vramcast.rematerialization.tensors import is_parameter, tensors_in


class Role(enum.Enum):
    """What becomes of a call to it."""

    COMPUTES = enum.auto()  # it goes on the tape
    ASKS = enum.auto()  # it makes no value that a later step could need from the tape
    EXPOSES = enum.auto()  # it hands a tensor's memory to code that cannot be seen


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VIEWS = _names("data T mT H mH real imag")
_VIEWING = _VIEWS | _names("view view_as narrow select split chunk unbind t transpose permute")
_ASKING = _names("""
    size dim ndimension numel nelement stride storage_offset element_size get_device is_contiguous
    is_floating_point is_complex item tolist __len__ __bool__ __int__ __index__ __float__ __repr__
    __format__ __hash__ requires_grad_ detach_ retain_grad register_hook record_stream backward grad
    _set_grad_enabled storage untyped_storage
""")
_EXPOSING = _names("numpy __array__ data_ptr __dlpack__ __cuda_array_interface__ apply_ map_ map2_")
_ASSIGNING = _names("""
    __setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ifloordiv__ __imod__ __ipow__
    __iand__ __ior__ __ixor__ __ilshift__ __irshift__
""")
_OVERWRITING = _names("copy_ fill_ zero_ __setitem__")
_WITH_OWN_NOISE = _names("rrelu rrelu_")  # they make the tensor that rrelu_with_noise writes to
_EMPTY = _names("empty empty_like empty_strided new_empty new_empty_strided")
_ZEROS = _names("zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full")


class Function(NamedTuple):
    """The facts about one."""

    name: str
    role: Role
    writes: slice | None = None  # which of its arguments
    may_draw: bool = False
    leaves_empty: bool = False
    fills: bool = False  # its result is one number throughout
    # Autograd saves an operator's inputs before its kernel runs, and counts writes only to the
    # first. One that writes to another has not finished what it saved until it returns.
    writes_aside: bool = False

    def overwrites(self) -> bool:
        """Whether it can do without the values of what it writes to."""
        return self.writes is None or self.may_draw or self.name in _OVERWRITING

    def only_views(self, args: tuple[Any, ...]) -> bool:
        """Whether a call surely reads no values."""
        if self.name != "__getitem__":
            return self.name in _VIEWING
        indices = args[1] if type(args[1]) is tuple else (args[1],)
        return all(type(one) in (int, slice, type(None), type(...)) for one in indices)

    def written(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Tensor]:
        """The tensors that a call writes to."""
        if self.writes is not None:
            return list(tensors_in((*args, *keywords.values())[self.writes]))
        if self.name in ("batch_norm", "instance_norm"):  # no schema or version shows these writes
            return [one for one in args[1:5] if is_parameter(one) and not one.requires_grad]
        if not keywords:
            return []
        if keywords.get("inplace"):
            return list(tensors_in(args[0]))
        if keywords.get("max_norm") is not None:  # an embedding rescales its rows
            return list(tensors_in(args[1]))
        return list(tensors_in(keywords["out"])) if "out" in keywords else []


def _overloads(packet: Any) -> list[Any]:
    return [getattr(packet, one) for one in packet.overloads()]


def _in_aten(function: Any, name: str) -> list[Any]:
    """The overloads of that name, if the function is built in."""
    is_builtin = isinstance(function, types.BuiltinFunctionType | types.MethodDescriptorType)
    packet = getattr(torch.ops.aten, name, None) if is_builtin else None
    return _overloads(packet) if isinstance(packet, torch._ops.OpOverloadPacket) else []


def _may_draw(function: Any, name: str) -> bool:
    """Unless it is an operator of ATen that is known not to."""
    if name in ("__getitem__", "__setitem__"):
        return False
    overloads = _in_aten(function, name.strip("_"))
    return not overloads or any(torch.Tag.nondeterministic_seeded in one.tags for one in overloads)


def _property(accessor: Any) -> Function:
    owner = accessor.__self__
    name = getattr(owner, "fget", owner).__name__
    if name in _EXPOSING:
        return Function(name, Role.EXPOSES)
    if name not in _VIEWS:
        return Function(name, Role.ASKS)
    return Function(name, Role.COMPUTES, slice(1) if accessor.__name__ == "__set__" else None)


def _places_written(overloads: list[Any]) -> slice | None:
    places = [
        place
        for overload in overloads
        for place, one in enumerate(overload._schema.arguments)
        if one.alias_info is not None and one.alias_info.is_write and not one.is_out
    ]
    return slice(min(places), max(places) + 1) if places else None


def _writes_aside(function: Any, name: str) -> slice | None:
    """All that an operator writes to, if that goes beyond its first argument."""
    if isinstance(function, torch._ops.OpOverload):
        overloads = [function]
    elif isinstance(function, torch._ops.OpOverloadPacket):
        overloads = _overloads(function)
    else:
        overloads = _in_aten(function, name)
    places = _places_written([one for one in overloads if one.namespace == "aten"])
    return places if places is not None and places.stop > 1 else None


def _writes(function: Any, name: str) -> slice | None:
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        is_one = isinstance(function, torch._ops.OpOverload)
        return _places_written([function] if is_one else _overloads(function))
    if (getattr(function, "__module__", None) or "").startswith("torch.distributed"):
        return slice(None)
    is_in_place = name in _ASSIGNING or (name.endswith("_") and not name.endswith("__"))
    return slice(1) if is_in_place else None


class _Functions(dict[Any, Function]):
    def __missing__(self, function: Any) -> Function:
        name = getattr(function, "__name__", "")
        if name in ("__get__", "__set__", "__delete__"):
            facts = _property(function)
        elif name in _ASKING or "_record_function_" in name:
            facts = Function(name, Role.ASKS)
        elif name in _EXPOSING:
            facts = Function(name, Role.EXPOSES)
        else:
            aside = _writes_aside(function, name)
            facts = Function(
                name,
                Role.COMPUTES,
                aside or _writes(function, name),
                _may_draw(function, name),
                leaves_empty=name in _EMPTY,
                fills=name in _ZEROS,
                writes_aside=aside is not None or name.partition(".")[0] in _WITH_OWN_NOISE,
            )
        self[function] = facts
        return facts


FUNCTIONS = _Functions()
