"""Notices that a library's settings have been changed, by the program or by another import."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from vramcast.forking.surroundings import Namespace, namespace_of


def _members_of(value: Any) -> Mapping[Any, Any] | None:
    """Without running any code of the value's own."""
    kind = type(value)
    if issubclass(kind, type):
        members: Mapping[Any, Any] = type.__dict__["__dict__"].__get__(value)
        return members
    if kind is dict:
        return value  # type: ignore[no-any-return]
    if kind is FunctionType or namespace_of(value) is not None:
        return None
    try:
        members = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return members if type(members) is dict else None


def _is_setting(name: Any, value: Any) -> bool:
    """Private state is none, and a library may well renew it in a fork."""
    return type(name) is not str or not name.startswith("_") or callable(value)


class Bindings:
    """What a module's public names stand for now, and what its classes and objects hold.

    `names` are those to follow. `seen` has the id() of what is followed already.
    """

    def __init__(self, namespace: Namespace, names: list[str], seen: set[int]) -> None:
        self._followed: list[tuple[Callable[[Any], Any], list[Any], list[Any]]] = []
        self._sizes: list[tuple[Any, int]] = []
        public = [name for name in names if type(name) is str and not name.startswith("_")]
        for value in self._follow(namespace, public):
            if id(value) in seen:
                continue
            seen.add(id(value))
            if (members := _members_of(value)) is not None:
                self._follow(
                    members, [key for key, one in members.items() if _is_setting(key, one)]
                )
                self._sizes.append((members, len(members)))
            elif type(value) in (list, set):
                self._sizes.append((value, len(value)))

    def _follow(self, holder: Mapping[Any, Any], keys: list[Any]) -> list[Any]:
        values = list(map(holder.get, keys))
        self._followed.append((holder.get, keys, values))
        return values

    def are_replaced(self) -> bool:
        """Whether any stands for something else."""
        return any(
            any(map(operator.is_not, map(get, keys), values))
            for get, keys, values in self._followed
        )

    def have_grown(self) -> bool:
        """Or shrunk."""
        return any(len(holder) != size for holder, size in self._sizes)
