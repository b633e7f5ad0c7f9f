"""What an import can depend on outside itself, each read in one way by the server and the fork."""

from __future__ import annotations

import enum
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any

from vramcast.forking import native
from vramcast.forking.finding import shared_variables
from vramcast.installation import LIBRARY_FOLDER

Namespace = dict[str, Any]

# A module whose code the program has not changed keeps these as it pleases.
_EVERYONES = ("sys", "__main__", "__mp_main__")
_OWN_CODE = f"{LIBRARY_FOLDER}/"


class Read(enum.Enum):
    """Each has a key, such as the variable's name, and a value that it was found to have."""

    VARIABLE = enum.auto()
    VARIABLE_NAMES = enum.auto()  # the key is what they start with
    FILE = enum.auto()
    FOLDER = enum.auto()


def _file(path: bytes) -> object:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.S_ISDIR(status.st_mode) or (status.st_ino, status.st_size, status.st_mtime_ns)


def observe(read: Read, key: Any) -> object:
    """The value now."""
    if read is Read.VARIABLE:
        return native.variable(key)
    if read is Read.FILE:
        return _file(key)
    if read is Read.FOLDER:
        return os.getcwd()
    return {name: value for name, value in shared_variables().items() if name.startswith(key)}


class SearchPath:
    """sys.path as it is now, and the names in each of its folders."""

    def __init__(self) -> None:
        self._names = {folder: self._names_in(folder) for folder in sys.path}

    @staticmethod
    def _names_in(folder: str) -> set[str] | None:
        """None for an archive, which may hold any."""
        try:
            return {name.partition(".")[0] for name in os.listdir(folder or ".")}
        except FileNotFoundError:
            return set()
        except (OSError, TypeError):
            return None

    def _folders_with(self, name: str) -> list[str]:
        return [folder for folder, names in self._names.items() if names is None or name in names]

    def _find(self, name: str) -> object:
        spec = PathFinder.find_spec(name, list(self._names))
        return spec and (spec.origin or list(spec.submodule_search_locations or ()))

    def finds_same(self, name: str, earlier: SearchPath) -> bool:
        """Whether that top-level module is the same one as it was, or is still missing."""
        now, then = self._folders_with(name), earlier._folders_with(name)
        if now == then:
            return True
        is_unchanged = {folder for folder in now if folder in earlier._names} == set(then)
        return is_unchanged and self._find(name) == earlier._find(name)


def namespace_of(module: object) -> Namespace | None:
    """Without waking a module that loads itself when it is touched."""
    if not issubclass(type(module), ModuleType):
        return None
    namespace: Namespace = object.__getattribute__(module, "__dict__")
    return namespace


def home_of(value: object) -> object:
    """The name of the module that a value is, or whose code it comes from."""
    if (namespace := namespace_of(value)) is not None:
        return namespace.get("__name__")
    is_code = type(value) is FunctionType or issubclass(type(value), type)
    return getattr(value if is_code else type(value), "__module__", None)


def replaced_code(copies: Mapping[str, Namespace]) -> Iterator[tuple[str, object]]:
    """The functions and classes that modules no longer hold as in their copies.

    Gives each one's module and what is there now. vramcast's own changes are left out.
    """
    for name, copy in copies.items():
        namespace = None if name in _EVERYONES else namespace_of(sys.modules.get(name))
        if namespace is None:
            continue
        for key, old in copy.items():
            new = namespace.get(key)
            if new is old or not callable(old):
                continue
            if type(new) is not FunctionType or not new.__code__.co_filename.startswith(_OWN_CODE):
                yield name, new
