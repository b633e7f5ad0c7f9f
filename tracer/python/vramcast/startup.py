"""Waits for the program to import PyTorch. Every Python of the traced command runs this."""

from __future__ import annotations

import os

from vramcast import downloads, libraries, uploads
from vramcast.import_hooks import after_import

TYPE_CHECKING = False  # importing `typing` would slow every interpreter's start
if TYPE_CHECKING:
    from types import ModuleType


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
    if "VRAMCAST_LAYER" in os.environ:
        downloads.let_land()
    uploads.install()
    libraries.install()
    after_import("torch", _on_torch, _before_torch)
    if seed := os.environ.get("VRAMCAST_SEED"):
        from vramcast import seeding

        seeding.seed_everything(int(seed))


def begin_run() -> None:
    """The part that differs between runs, and so is left out of a server and done in its forks."""
    uploads.run_folder = os.environ["VRAMCAST_RUN"]
    world = int(os.environ.get("VRAMCAST_WORLD", "0"))
    if world and "VRAMCAST_IS_RANK" not in os.environ:
        from vramcast import ranks

        ranks.become_rank(world, min(int(os.environ["VRAMCAST_DEVICES"]), world))
