"""Waits for the program to import PyTorch. Every Python of the traced command runs this."""

from __future__ import annotations

import importlib.util
import os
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


def _before_torch(origin: str) -> None:
    from vramcast import launcher, spare_cudnn

    if launcher.is_virtual():
        spare_cudnn.replace_old_cudnn(origin)


def _on_torch(torch: ModuleType) -> None:
    from vramcast import probe_build

    probe_build.check_pytorch()  # before code that an old PyTorch could not even import
    from vramcast import launcher, ranks, recording

    recording.prepare()
    if launcher.is_virtual():
        ranks.stand_in_for_other_ranks(torch)


def install() -> None:
    """Arranges for this process to be recorded if it uses CUDA."""
    from vramcast import uploads

    uploads.install()
    after_import("torch", _on_torch, _before_torch)
    if seed := os.environ.get("VRAMCAST_SEED"):
        from vramcast import seeding

        seeding.seed_everything(int(seed))
    world = int(os.environ.get("VRAMCAST_WORLD", "0"))
    if world and "VRAMCAST_IS_RANK" not in os.environ:
        from vramcast import ranks

        ranks.become_rank(world, min(int(os.environ["VRAMCAST_DEVICES"]), world))
