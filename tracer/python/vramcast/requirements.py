"""What tracing needs of the Python environment. Each check returns what is wrong, or None."""

from __future__ import annotations

import re
import shlex
import sys

OLDEST_PYTORCH = (2, 6)
NEWEST_TESTED_PYTORCH = (2, 16)
FIRST_DEVICELESS_CUDNN = (9, 8)

SNAPSHOT_ADVICE = (
    "record a memory snapshot with `torch.cuda.memory._record_memory_history()` and "
    "`_dump_snapshot()` instead, as docs/environments.md shows"
)


def release_of(version: str) -> tuple[int, ...]:
    """(2, 16) for "2.16.0+cu132"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _reinstalling(version: str) -> str:
    """The same releases, of which the usual index has the builds for CUDA on Linux."""
    from importlib import metadata

    found = {"torch": version}
    for name in ("torchvision", "torchaudio"):
        for one in metadata.distributions(name=name):
            found[name] = one.version
    pins = [f"{name}=={one.partition('+')[0]}" for name, one in found.items()]
    pip = [sys.executable, "-m", "pip"]
    return (
        f"{shlex.join([*pip, 'uninstall', '-y', *found])} && {shlex.join([*pip, 'install', *pins])}"
    )


def pytorch_problem(version: str, cuda: str | None) -> str | None:
    """Given `torch.__version__` and `torch.version.cuda`."""
    if cuda is None:
        return (
            f"PyTorch {version} in {sys.executable} is a CPU-only build, with no CUDA. "
            f"Tracing needs the CUDA build, though no GPU: `{_reinstalling(version)}`"
        )
    if release_of(version) < OLDEST_PYTORCH:
        return (
            f"PyTorch {version} in {sys.executable} is too old to trace, which takes "
            f"{'.'.join(map(str, OLDEST_PYTORCH))} or later. Upgrade it, or {SNAPSHOT_ADVICE}"
        )
    if release_of(cuda)[0] not in (12, 13):
        return f"PyTorch {version} is built for CUDA {cuda}; install a build for CUDA 12 or 13"
    return None
