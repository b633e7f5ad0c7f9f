"""Loads the probe. Unless the wheel has one for this PyTorch and Python, it is compiled, once.

`python -m vramcast.probe_build` does the compiling ahead of time.
"""

from __future__ import annotations

import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch

from vramcast import launcher, requirements
from vramcast.installation import LIBRARY_FOLDER
from vramcast.probe_recipe import FLAGS, LIBRARIES, prebuilt_name, pytorch_headers, translation_unit

if TYPE_CHECKING:
    from vramcast.probe_api import Probe

SOURCE_ROOT = LIBRARY_FOLDER / "src"
TORCH_FOLDER = Path(torch.__file__).parent

_DIGEST_BYTES = hashlib.sha256().digest_size


def check_pytorch() -> None:
    """Refuses a PyTorch that cannot be traced."""
    if problem := requirements.pytorch_problem(torch.__version__, torch.version.cuda):
        launcher.refuse(problem)


def _cache_folder() -> Path:
    """As cache_folder() in base/installation.cpp, which passes its answer on when tracing."""
    if chosen := os.environ.get("VRAMCAST_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramcast"


def _probe_path() -> Path:
    digest = hashlib.sha256(
        repr((torch.version.git_version, sys.version, FLAGS, "sealed")).encode()
    )
    for source in sorted(SOURCE_ROOT.rglob("*.*")):
        digest.update(source.read_bytes())
    return _cache_folder() / "probe" / f"{torch.__version__}-{digest.hexdigest()[:16]}.so"


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names '{chosen[0]}', which is not there" if chosen else "none is on PATH"
    return launcher.refuse(
        f"the probe needs a C++20 compiler, once for each PyTorch version, and {missing}. "
        "Install one (`apt install g++`), or set CXX"
    )


def _include_folders() -> list[Path]:
    packages = TORCH_FOLDER.parent
    python = Path(sysconfig.get_paths()["include"])
    if not (python / "Python.h").exists():
        launcher.refuse(f"the probe needs Python.h, which is not in {python}; install python3-dev")
    major = str(torch.version.cuda).split(".")[0]
    # PyTorch's CUDA packages leave out the crt/ headers that their own include. Triton has them.
    cuda = [
        packages / "nvidia" / ("cuda_runtime" if major == "12" else f"cu{major}") / "include",
        *Path(sys.prefix).glob("targets/*/include"),
        packages / "triton/backends/nvidia/include",
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include",
    ]
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        if not any((folder / header).exists() for folder in cuda):
            launcher.refuse(f"the probe needs CUDA's header {header}; set CUDA_HOME to a toolkit")
    return [*pytorch_headers(TORCH_FOLDER), python, *cuda, Path(sys.prefix) / "include"]


def compile_flags() -> list[str]:
    """All that a compiler, or a linter, needs to read the probe's sources."""
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    return [abi, f"-I{SOURCE_ROOT}", *(f"-isystem{folder}" for folder in _include_folders())]


def _compile(target: Path) -> None:
    command = [*_compiler(), *FLAGS, *compile_flags()]
    launcher.say(f"compiling the probe for PyTorch {torch.__version__}, once (about a minute)")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        unit = Path(folder) / "probe.cpp"
        unit.write_text(translation_unit(SOURCE_ROOT))
        built = Path(folder) / target.name
        command += [str(unit), "-o", str(built)]
        command += [f"-L{TORCH_FOLDER / 'lib'}", f"-L{LIBRARY_FOLDER}"]
        command += [f"-l{name}" for name in LIBRARIES]
        result = subprocess.run(command, capture_output=True, check=False)
        if result.returncode != 0 or not built.exists():
            log = target.with_suffix(".log")
            log.write_bytes(result.stdout + result.stderr)
            newest = requirements.NEWEST_TESTED_PYTORCH
            way_out = "Set CXX to g++ 11 or later"
            if requirements.release_of(torch.__version__) > newest:
                way_out = f"The newest PyTorch that this vramcast knows is {newest[0]}.{newest[1]}"
            launcher.refuse(
                f"the compiler '{command[0]}' could not build the probe for PyTorch "
                f"{torch.__version__}; its output is in {log}. {way_out}"
            )
        with built.open("ab") as library:  # the loader reads no further than it needs
            library.write(hashlib.sha256(built.read_bytes()).digest())
        built.replace(target)


def _is_whole(target: Path) -> bool:
    """A damaged library would not fail to load, but crash."""
    content = target.read_bytes() if target.is_file() else b""
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _prebuilt() -> Path | None:
    if torch.version.debug or not torch.compiled_with_cxx11_abi():
        return None
    python = f"{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}"
    name = prebuilt_name(torch.version.__version__, torch.version.git_version or "", python)
    return path if (path := LIBRARY_FOLDER / "probes" / name).exists() else None


def build() -> Path:
    """The compiled probe, from the wheel or the cache if it is there."""
    check_pytorch()
    if prebuilt := _prebuilt():
        return prebuilt
    target = _probe_path()
    try:
        if _is_whole(target):
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(target):
                if target.exists():
                    launcher.say(f"the cache is damaged, at {target}, and is being rebuilt")
                _compile(target)
    except OSError as error:
        launcher.refuse(f"cannot keep the probe ({error}); set VRAMCAST_CACHE to a writable folder")
    return target


@functools.cache
def load() -> tuple[Probe, ctypes.CDLL]:
    """The probe, and the recorder that it reports to."""
    path = build()
    if not hasattr(ctypes.CDLL(None), "vramcast_device_observe"):
        launcher.refuse("the command dropped vramcast's libraries from LD_PRELOAD; append to it")
    # Not into the global scope, where its protobuf would meet those of the program's libraries.
    recorder = ctypes.CDLL(str(LIBRARY_FOLDER / "libvramcast_recorder.so"))
    spec = importlib.util.spec_from_file_location("vramcast_probe", path)
    assert spec is not None
    assert spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        launcher.refuse(f"cannot load the probe ({error}); delete {path} to have it compiled")
    return cast("Probe", module), recorder


if __name__ == "__main__":
    build()
