"""Hides the server's modules from the program, and gives it each one that it imports."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from vramcast import seeding
from vramcast.forking import native, surroundings
from vramcast.forking.finding import Step
from vramcast.forking.journal import Did, Import, Journal
from vramcast.forking.programs import Program, is_importing


class Replay:
    """An import finder and loader, ahead of all others.

    What cannot be replayed abandons the run, after telling the program's later runs how much of the
    server did hold.
    """

    def __init__(self, journal: Journal, steps: Sequence[Step], program: Program) -> None:
        self._journal = journal
        self._steps = steps
        self._program = program
        self._lock = threading.RLock()
        self._waiting = {journal.start, *journal.imports.values()}
        self._replayed: set[Import] = set()
        self._given: dict[str, ModuleType] = {}
        self._places = {name: place for place, name in enumerate(sys.modules)}
        # Whichever of Cython's modules comes first makes these, and all the others share them.
        own = (
            name for name in journal.imports if not name.startswith(("cython_runtime", "_cython_"))
        )
        self._hidden = {name: sys.modules.pop(name) for name in own if name in sys.modules}
        for one in self._waiting:
            for namespace, key, _ in one.attributes:
                namespace.pop(key, None)
        self._finders = list(sys.meta_path)
        sys.meta_path.insert(0, self)

    def start(self) -> None:
        """Gives what Python's start imported."""
        self._replay(self._journal.start)

    def find_spec(self, name: str, _path: object, _target: object = None, /) -> ModuleSpec | None:
        """Whether a module exists is left to the usual finders."""
        if name not in self._hidden or not is_importing():
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        """An empty one, which exec_module() replaces."""

    def exec_module(self, empty: ModuleType) -> None:
        """The import system takes whatever it then finds in sys.modules."""
        name = empty.__name__
        wanted = self._journal.imports[name]
        with self._lock:
            if name not in self._hidden:  # another thread was quicker
                sys.modules[name] = self._given[name]
                return
            del sys.modules[name]
            package = name.partition(".")[0]
            # PyTorch imports its own parts at any time, and must not mind what has been changed.
            if package not in sys.stdlib_module_names and not name.startswith("torch."):
                self._check_changes(wanted)
            self._replay(wanted)

    def on_cuda(self) -> None:
        """What the program has not asked for may have changed PyTorch, or another library."""
        packages = {step.module.partition(".")[0] for step in self._steps}
        if unasked := (packages & self._hidden.keys()) - sys.stdlib_module_names:
            held = [step for step in self._steps if step.module.partition(".")[0] not in unasked]
            self._program.abandon_run(held, f"it did not import {min(unasked)}")
        for number in self._journal.meddling_steps:
            module = self._steps[number].module
            if module in self._hidden and not module.startswith("torch."):
                held = [step for step in self._steps if step.module != module]
                self._program.abandon_run(held, f"it did not import {module}")

    def on_close(self) -> None:
        """What was never imported may still have had a library keep a variable's value."""
        for one, name, value in self._journal.variables_read:
            is_known = one in self._replayed or native.variable(name) == value
            if not is_known and native.variable(name) not in self._journal.had.get(name, ()):
                self._refuse(one, f"it changed {name!r}")

    def on_exit(self) -> None:
        """Python tidies up only the modules that it knows of."""
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        sys.modules.update(self._hidden | sys.modules)
        for one in self._waiting - self._replayed:
            self._give_attributes(one)
        self._hidden.clear()
        self._given.clear()
        self._journal.forget()

    def _check_changes(self, wanted: Import) -> None:
        if changed := next(surroundings.replaced_code(self._journal.copies), None):
            self._refuse(wanted, f"it changed {changed[0]}")
        for name in self._given.keys() & self._journal.settings.keys():
            settings = self._journal.settings[name]
            if settings.are_replaced() or settings.have_grown():
                self._refuse(wanted, f"it changed a setting of {name}")
        ahead = (
            sys.meta_path[: sys.meta_path.index(PathFinder)]
            if PathFinder in sys.meta_path
            else [None]
        )
        for finder in ahead:
            if finder not in self._finders and not type(finder).__module__.startswith("vramcast."):
                self._refuse(wanted, "it has an import hook")

    def _replay(self, wanted: Import) -> None:
        search_path = surroundings.SearchPath()
        given_before = len(self._given)
        self._replayed.add(wanted)
        running = [(wanted, iter(wanted.events))]
        self._show(wanted)
        while running:
            own, events = running[-1]
            for did, key, value in events:
                if did is Did.NEED:
                    if key not in self._replayed:
                        self._replayed.add(key)
                        self._show(key)
                        running.append((key, iter(key.events)))
                        break
                elif did is Did.SEARCH:
                    is_stubbed = (
                        key in sys.modules
                        and key not in self._journal.copies
                        and key not in self._journal.imports
                    )
                    if is_stubbed or not search_path.finds_same(key, self._journal.search_path):
                        self._refuse(own, f"it has its own {key}")
                elif isinstance(did, Did):
                    _do(did, key, value)
                elif surroundings.observe(did, key) != value:
                    self._refuse(own, f"{did.name} {key!r} differs")
            else:
                running.pop()
        # Their order shows: pickle names an object after the first module that has it.
        for name in sorted(list(self._given)[given_before:], key=self._places.__getitem__):
            sys.modules[name] = sys.modules.pop(name)

    def _show(self, one: Import) -> None:
        for name in one.modules:
            if name in self._hidden:
                if name in sys.modules and not _is_being_found(sys.modules[name], self):
                    self._refuse(one, f"it has its own {name}")
                sys.modules[name] = self._given[name] = self._hidden.pop(name)
        self._give_attributes(one)

    @staticmethod
    def _give_attributes(one: Import) -> None:
        for namespace, key, value in one.attributes:
            namespace.setdefault(key, value)

    def _refuse(self, one: Import, reason: str) -> NoReturn:
        self._program.abandon_run(self._steps[: max(one.step, 0)], f"{reason}, for {one.name}")


def _is_being_found(module: object, loader: Replay) -> bool:
    """By another thread, which waits for the lock."""
    return (surroundings.namespace_of(module) or {}).get("__loader__") is loader


def _do(did: Did, key: Any, value: Any) -> None:
    if did is Did.DRAW:
        seeding.draw(key)
    elif did is Did.PRINT:
        stream = sys.stdout if key == 1 else sys.stderr
        stream.write(value.decode(errors="replace"))
    elif value is None:
        os.environb.pop(key, None)
    else:
        os.environb[key] = value
