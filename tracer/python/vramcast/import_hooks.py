"""Acts on a library when the program imports it, without importing it sooner."""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False  # importing `typing` would slow every interpreter's start
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _AfterImport:
    """An import finder that finds nothing itself, but acts once a module has been run."""

    def __init__(
        self, name: str, action: Callable[[ModuleType], None], before: Callable[[str], None] | None
    ) -> None:
        self._name = name
        self._before = before
        self._action = action
        self._searching = False

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None or spec.origin is None:
            return spec
        run_module, origin = spec.loader.exec_module, spec.origin

        def run_then_act(module: ModuleType) -> None:
            if self._before is not None and self in sys.meta_path:
                self._before(origin)
            run_module(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self._action(module)

        spec.loader.exec_module = run_then_act  # type: ignore[method-assign]
        return spec


def after_import(
    name: str, action: Callable[[ModuleType], None], before: Callable[[str], None] | None = None
) -> None:
    """Calls `action` with the module once it is imported, which may be now.

    `before` is given the module's path, ahead of its first line.
    """
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, action, before))
