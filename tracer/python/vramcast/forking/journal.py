"""What each module's import did in the server, in order, for a fork to replay."""

from __future__ import annotations

import builtins
import contextlib
import enum
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from vramcast import seeding
from vramcast.forking import generators, limits, native, surroundings
from vramcast.forking.bindings import Bindings
from vramcast.forking.finding import BASE
from vramcast.forking.limits import NotForkable
from vramcast.forking.surroundings import Namespace, Read, home_of, namespace_of

_bootstrap: Any = importlib._bootstrap

_WITHOUT_SETTINGS = sys.stdlib_module_names | {"vramcast", "__main__"}
# The server has its own, and vramcast's code reads them again whenever it needs them.
_SERVERS_OWN = (b"VRAMCAST_RUN", b"VRAMCAST_LAYER", b"VRAMCAST_READ_LOG")
# Native code can go through the environment unseen. OpenMP's library does, for these.
_READ_UNSEEN = (b"OMP_", b"GOMP_", b"KMP_")
# Modules that go through all variables, only to find those that start so.
_SIFTED = {"tqdm.std": b"TQDM_", "fsspec.config": b"FSSPEC_"}
# These ask for the current folder only to name a place for logs, or to complete paths that mean
# nothing to the program. Without this, programs in different folders could share no server.
_ASK_FOLDER_IDLY = re.compile(
    r"torch\..*|multiprocessing\.process|dill\.session|transformers\.utils\.auto_docstring"
)


class Did(enum.Enum):
    """What an import does, besides a Read. An event is one of either, a key and a value."""

    NEED = enum.auto()  # another Import
    SEARCH = enum.auto()  # for a top-level module
    WRITE = enum.auto()  # a variable
    PRINT = enum.auto()  # to a descriptor
    DRAW = enum.auto()  # bits from the seed's entropy


class Import:
    """The running of one module, without those that it imported in turn."""

    def __init__(self, name: str, step: int, origin: str | None = None) -> None:
        self.name = name
        self.origin = os.fsencode(origin or "")
        self.step = step
        self.events: list[tuple[Read | Did, Any, Any]] = []
        self.modules: list[str] = []  # its own, and others that it put into sys.modules
        # What other modules were later given of it, as a package is given its parts.
        self.attributes: list[tuple[Namespace, str, object]] = []
        self.noted: set[object] = set()

    def note(self, read: Read, key: Any, value: object) -> None:
        """A read that its result may depend on."""
        if read is Read.FOLDER and _ASK_FOLDER_IDLY.fullmatch(self.name):
            return
        if read is not Read.VARIABLE or key.startswith(_SIFTED.get(self.name, b"")):
            self.events.append((read, key, value))


class _Arguments(list[str]):
    """Stands for sys.argv, which is not the program's yet."""

    was_read = False


def _note_reading(method: str) -> None:
    def read(arguments: _Arguments, *given: object) -> object:
        arguments.was_read = True
        return getattr(list, method)(arguments, *given)

    setattr(_Arguments, method, read)


for _method in ("getitem", "iter", "len", "contains", "eq", "add", "repr", "reduce_ex"):
    _note_reading(f"__{_method}__")
for _method in ("copy", "count", "index", "pop", "append", "extend", "insert", "remove"):
    _note_reading(_method)


def _bindings_of(
    modules: list[str], names: dict[str, Namespace] | None = None
) -> dict[str, Bindings]:
    """Python's own library has no settings that decide a model."""
    seen: set[int] = set()
    return {
        name: Bindings(namespace, list(names[name] if names else namespace), seen)
        for name in modules
        if name.partition(".")[0] not in _WITHOUT_SETTINGS
        and (namespace := namespace_of(sys.modules.get(name))) is not None
    }


class Journal:
    """It listens only between begin_step() and end_step(), so a fork pays nothing for it.

    The preloaded library logs the reads of files and variables, also those of native code. The log
    is emptied whenever another module begins to run, which tells whose they are.
    """

    def __init__(self) -> None:
        self.start = Import("", -1)  # what Python's own start did, from our sitecustomize on
        self.imports: dict[str, Import] = {}  # by the name of each of their modules
        self.search_path = surroundings.SearchPath()
        self.copies: dict[str, Namespace] = {}  # of each module's, without later attributes
        self.settings: dict[str, Bindings] = {}  # of the libraries' modules, but for PyTorch's
        self.meddling_steps: set[int] = set()  # those that changed what was there before them
        self.variables_read: list[tuple[Import, bytes, bytes | None]] = []
        self.had: dict[bytes, set[bytes | None]] = {}  # each value of the variables that were set
        self.arguments = sys.argv = _Arguments(sys.argv)
        self._running: list[Import] = []
        self._known: set[str] = set(sys.modules)
        self._sizes = {name: len(namespace_of(one) or ()) for name, one in sys.modules.items()}
        self._random_states: dict[str, object] = {}
        self._paths: list[tuple[Import, bytes]] = []
        self._has_asked_device = False
        self._base_steps = {-1}  # a program that could not share all of BASE has fewer
        self._first_step = 0  # of those since conclude()

    def begin_step(self, step: int, module: str = "") -> None:
        """Step -1 is Python's start."""
        if any(one.module == module for one in BASE):
            self._base_steps.add(step)
        self._holdings = limits.holdings()
        self._before = {} if step in self._base_steps else _bindings_of(list(sys.modules))
        self._running = [self.start if step < 0 else Import("", step)]
        self._undo = contextlib.ExitStack()
        self._log, self._outputs = self._open_log(), [self._capture(1), self._capture(2)]
        self._listen()

    def end_step(self) -> None:
        """Raises NotForkable."""
        self._catch_up(thoroughly=True)
        self._undo.close()
        (outermost,), self._running = self._running, []
        self._settle_paths()
        if any(one.are_replaced() for one in self._before.values()):
            self.meddling_steps.add(outermost.step)
        self._before = {}
        changed = [key for key, one in limits.holdings().items() if one != self._holdings[key]]
        if changed:
            raise NotForkable(changed)
        if self._has_asked_device:
            raise NotForkable("CUDA")
        if self.arguments.was_read or sys.argv is not self.arguments:
            raise NotForkable("arguments")
        if outermost is self.start:
            self._random_states["random"] = generators.state_in("random")
        if any(generators.state_in(name) != one for name, one in self._random_states.items()):
            raise NotForkable("random numbers")

    def conclude(self) -> int | None:
        """After the last step. Returns that of an import which replaced another package's code."""
        for name, new in surroundings.replaced_code(self.copies):
            home = str(home_of(new))
            package = name.partition(".")[0]
            if home.partition(".")[0] != package and package not in sys.stdlib_module_names:
                return self.imports[home].step if home in self.imports else self._first_step
        self.search_path = surroundings.SearchPath()
        for one in self.imports.values():
            one.attributes.clear()
            one.noted.clear()
        for name, module in list(sys.modules.items()):
            if (namespace := namespace_of(module)) is None:
                continue
            copy = self.copies[name] = dict(namespace)
            for key in list(copy)[self._sizes.get(name, len(copy)) :]:
                giver = self.imports.get(str(home_of(copy[key])))
                if giver is not None and giver is not self.imports.get(name):
                    giver.attributes.append((namespace, key, copy.pop(key)))
        later = [name for name, one in self.imports.items() if one.step not in self._base_steps]
        self.settings = _bindings_of([name for name in later if name[:6] != "torch."], self.copies)
        self._list_variables()
        self._first_step = max((one.step for one in self.imports.values()), default=-1) + 1
        return None

    def _list_variables(self) -> None:
        events = [(one, *event) for one in set(self.imports.values()) for event in one.events]
        self.variables_read = [
            (one, name, value) for one, did, name, value in events if did is Read.VARIABLE
        ]
        self.had = {name: set() for _, did, name, _ in events if did is Did.WRITE}
        for _, did, name, value in events:
            if did in (Did.WRITE, Read.VARIABLE) and name in self.had:
                self.had[name].add(value)

    def _open_log(self) -> int:
        path = os.environ["VRAMCAST_READ_LOG"] = f"{os.environ['VRAMCAST_RUN']}/reads{os.getpid()}"
        writing = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC)
        reading = os.open(path, os.O_RDONLY)
        for undo in (lambda: os.close(writing), lambda: os.close(reading), lambda: os.remove(path)):
            self._undo.callback(undo)
        native.log_reads(writing)
        self._undo.callback(native.log_reads, -1)
        return reading

    def _capture(self, descriptor: int) -> int:
        reading = os.memfd_create("printed")
        with open(f"/proc/self/fd/{reading}", "ab") as writing:
            os.dup2(writing.fileno(), descriptor)
        self._undo.callback(os.close, reading)
        return reading

    def _wrap(self, holder: object, name: str, wrapper: Callable[..., object]) -> None:
        """The wrapper is given the original first. A library may keep it past the step."""
        original = getattr(holder, name)

        def call(*arguments: object, **options: object) -> object:
            if not self._running:
                return original(*arguments, **options)
            return wrapper(original, *arguments, **options)

        def restore() -> None:
            if getattr(holder, name) is not call:
                raise NotForkable(name)
            setattr(holder, name, original)

        setattr(holder, name, call)
        self._undo.callback(restore)

    def _listen(self) -> None:
        self._wrap(_bootstrap, "_load_unlocked", self._on_load)
        self._wrap(_bootstrap, "_find_spec", self._on_search)
        self._wrap(importlib.util, "_find_spec", self._on_search)
        self._wrap(_bootstrap, "_gcd_import", self._on_import_module)
        self._wrap(builtins, "__import__", self._on_import)
        self._wrap(os._Environ, "__getitem__", self._on_variable)
        self._wrap(os._Environ, "__iter__", self._on_all_variables)
        seeding.on_draw = lambda bits: self._add(Did.DRAW, bits)
        self._undo.callback(setattr, seeding, "on_draw", None)

    def _on_load(self, load: Callable[[ModuleSpec], object], spec: ModuleSpec) -> object:
        self._catch_up()
        outer, own = self._running[-1], Import(spec.name, self._running[0].step, spec.origin)
        is_new = self.imports.setdefault(spec.name, own) is own
        self._known.add(spec.name)
        self._running.append(own)
        self._need(spec.parent)
        if isinstance(spec.loader, ExtensionFileLoader):
            self._read(Read.VARIABLE_NAMES, _READ_UNSEEN)
        try:
            module = load(spec)
        except BaseException:
            self._catch_up()
            self._running.pop()
            # That it fails is part of what its importer found.
            outer.events += own.events
            self._paths = [(outer if one is own else one, path) for one, path in self._paths]
            if is_new:
                del self.imports[spec.name]
            for name in own.modules:
                self._own(name, outer)
            raise
        self._catch_up()
        self._running.pop()
        outer.events.append((Did.NEED, own, None))
        if is_new:
            self._own(spec.name, own)
            if (state := generators.state_in(spec.name)) is not None:
                self._random_states[spec.name] = state
        return module

    def _own(self, name: str, owner: Import) -> None:
        self.imports[name] = owner
        owner.modules.append(name)
        self._sizes[name] = len(namespace_of(sys.modules.get(name)) or ())

    def _on_search(self, find: Callable[..., object], name: str, *rest: object) -> object:
        if "." not in name:
            self._add(Did.SEARCH, name)
        return find(name, *rest)

    def _on_import_module(
        self, load: Callable[..., Any], name: str, package: str | None = None, level: int = 0
    ) -> object:
        module = load(name, package, level)
        self._need(_bootstrap._resolve_name(name, package, level) if level else name)
        return module

    def _on_import(
        self,
        load: Callable[..., Any],
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> object:
        module = load(name, globals, locals, fromlist, level)
        if level:
            name = _bootstrap._resolve_name(name, _bootstrap._calc___package__(globals), level)
        self._need(name)
        if fromlist and (namespace := namespace_of(module)) is not None:
            for key in namespace.get("__all__", ()) if "*" in fromlist else fromlist:
                self._need(home_of(namespace.get(key)))
        return module

    def _need(self, name: Any) -> None:
        own = self._running[-1]
        needed = self.imports.get(name) if type(name) is str else None
        if needed is not None and needed is not own and needed not in own.noted:
            own.noted.add(needed)
            self._add(Did.NEED, needed)

    def _on_variable(self, get: Callable[..., object], variables: Any, name: Any) -> object:
        native.variable(variables.encodekey(name))  # which logs it
        return get(variables, name)

    def _on_all_variables(self, iterate: Callable[..., Any], variables: Any) -> Iterator[object]:
        self._read(Read.VARIABLE_NAMES, _SIFTED.get(self._running[-1].name, b""))
        return iterate(variables)  # type: ignore[no-any-return]

    def _read(self, read: Read, key: object) -> None:
        self._empty_log()
        running, self._running = self._running, []
        try:
            value = surroundings.observe(read, key)
        finally:
            self._running = running
        running[-1].note(read, key, value)

    def _add(self, did: Did, key: object) -> None:
        self._empty_log()
        self._running[-1].events.append((did, key, None))

    def _catch_up(self, *, thoroughly: bool = False) -> None:
        """With all that the running module has done."""
        self._empty_log()
        own = self._running[-1]
        for descriptor, stream, output in zip((1, 2), _STREAMS, self._outputs, strict=True):
            stream.flush()
            if printed := _rest_of(output):
                # vramcast's own lines are of the server, as that it compiles the probe.
                lines = (
                    one for one in printed.splitlines(True) if not one.startswith(b"vramcast:")
                )
                own.events.append((Did.PRINT, descriptor, b"".join(lines)))
        if thoroughly or len(sys.modules) != len(self._known):
            for name in sys.modules.keys() - self._known - self.imports.keys():
                self._own(name, own)
            self._known = set(sys.modules)

    def _empty_log(self) -> None:
        own = self._running[-1]
        for record in _rest_of(self._log).split(b"\0")[:-1]:
            kind, text = record[:1], record[1:]
            name, sign, value = text.partition(b"=")
            if kind == b"c":
                self._has_asked_device = True
            elif kind == b"w":
                own.events.append((Did.WRITE, name, value if sign else None))
            elif kind == b"f":
                own.note(Read.FOLDER, b"", os.readlink("/proc/self/cwd"))
            elif record not in own.noted:
                own.noted.add(record)
                if kind == b"p":
                    self._paths.append((own, text))
                elif name not in _SERVERS_OWN:
                    own.note(Read.VARIABLE, name, value if sign else None)

    def _settle_paths(self) -> None:
        """Of installed code, each module's own file is enough. The search path is checked apart."""
        ours = (os.environb[name] for name in (b"VRAMCAST_CACHE", b"VRAMCAST_RUN"))
        ignored = (b"/proc/", b"/sys/", b"/dev/", *ours)
        folders = tuple(os.fsencode(f(one)) for one in sys.path for f in (str, os.path.realpath))
        for owner, path in self._paths:
            is_installed = path.startswith(folders) or b"-packages/" in path
            is_others = is_installed and path.endswith(_CODE) and path != owner.origin
            if not is_others and not path.startswith(ignored):
                found = surroundings.observe(Read.FILE, path)
                if found is not True or not is_installed:
                    owner.events.append((Read.FILE, path, found))
        self._paths = []

    def forget(self) -> None:
        """Libraries expect their objects to be freed as Python ends."""
        for one in (self.start, *self.imports.values()):
            one.attributes.clear()
        self.copies.clear()
        self.settings.clear()


_CODE = (b".py", b".pyc", b".so")
_STREAMS = (sys.stdout, sys.stderr)


def _rest_of(descriptor: int) -> bytes:
    data = b""
    while more := os.read(descriptor, 1 << 12):
        data += more
    return data
