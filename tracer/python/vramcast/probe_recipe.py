"""How the probe is compiled, for a user's PyTorch or ahead of time for the wheel."""

from __future__ import annotations

from pathlib import Path

# RecordFunction's layout depends on NDEBUG, and PyTorch's releases are built with it.
FLAGS = (
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "-fPIC",
    "-fno-plt",
    "-shared",
    "-fvisibility=hidden",
    "-w",
)
LIBRARIES = ("vramcast_recorder", "torch_python", "torch_cpu", "c10_cuda", "c10")


def translation_unit(root: Path) -> str:
    """There is only one, because nearly all the time goes to reading PyTorch's headers."""
    sources = sorted(root.glob("tracer/probe/*.cpp"))
    return "".join(f'#include "{one.relative_to(root)}"\n' for one in sources)


def pytorch_headers(package: Path) -> list[Path]:
    """Given the folder `torch`."""
    return [package / "include", package / "include/torch/csrc/api/include"]


def prebuilt_name(version: str, commit: str, python: str) -> str:
    """A release's builds for different CUDAs have the same headers. `python` is such as "3.12"."""
    return f"torch-{version.partition('+')[0]}-{commit[:10]}-python-{python}.so"
