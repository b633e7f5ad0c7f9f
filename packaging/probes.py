"""Compiles the probes that probes.toml lists. Usage: probes.py WORK TARGET

It needs only headers, which it keeps in WORK beside the probes of earlier runs. CXX and LDFLAGS
are those of the wheel.
"""

import hashlib
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomllib

from vramcast import probe_recipe

ROOT = Path(__file__).resolve().parents[1]
WORK, TARGET = map(Path, sys.argv[1:])
SITE = Path(sys.prefix).glob("lib/python*/site-packages/nvidia/cu13/include")
CUDA_HEADERS = [*SITE, Path(sys.prefix) / "cuda-headers/nvidia/cu13/include"]


def run(*command: str | Path, text: str = "") -> str:
    """What it prints."""
    return subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout


def pytorch(release: str) -> Path:
    """The folder `torch`, with only its headers and its version."""
    folder = WORK / f"torch-{release}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            download = ("download", "--quiet", "--no-deps", "--no-cache-dir", "--dest", scratch)
            run(sys.executable, "-m", "pip", *download, f"torch=={release}")
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wanted = ("torch/include/", "torch/version.py")
                wheel.extractall(
                    scratch, [one for one in wheel.namelist() if one.startswith(wanted)]
                )
            Path(scratch, "torch").rename(folder)
    return folder


def python_headers(version: str) -> Path:
    """Of the build that has a GIL."""
    prefix = WORK / f"python-{version}"
    if not prefix.exists():
        create = ("create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge")
        build = (
            "cpython" if version in ("3.10", "3.11", "3.12") else f"cp{version.replace('.', '')}"
        )
        run("micromamba", *create, "--prefix", prefix, f"python={version}=*_{build}")
    return prefix / f"include/python{version}"


def stand_in_libraries() -> list[str]:
    """Empty ones: the probe only has to name them, and the traced program has loaded them."""
    for name in probe_recipe.LIBRARIES:
        file = f"lib{name}.so"
        run(os.environ["CXX"], "-shared", f"-Wl,-soname,{file}", "-xc++", "-", "-o", WORK / file)
    return [f"-L{WORK}", "-Wl,--no-as-needed", *(f"-l{one}" for one in probe_recipe.LIBRARIES)]


def build(torch: Path, python: str, headers: Path, libraries: list[str]) -> None:
    """It is compiled again when its source, with all that it includes, or its command changes."""
    version = runpy.run_path(str(torch / "version.py"))
    folders = [*probe_recipe.pytorch_headers(torch), headers, *CUDA_HEADERS]
    command = [os.environ["CXX"], *probe_recipe.FLAGS, f"-ffile-prefix-map={ROOT}/=", f"-I{ROOT}"]
    command += [*(f"-isystem{one}" for one in folders), "-xc++", "-"]
    link = ["-s", "-Wl,-rpath,$ORIGIN/..", *shlex.split(os.environ["LDFLAGS"]), *libraries]
    unit = probe_recipe.translation_unit(ROOT)
    digest = hashlib.sha256(repr((run(*command, "-E", text=unit), command, link)).encode())
    built = WORK / f"{digest.hexdigest()}.so"
    name = probe_recipe.prebuilt_name(version["__version__"], version["git_version"], python)
    if not built.exists():
        print(f"compiling {name}", flush=True)
        run(*command, *link, "-o", built.with_suffix(".part"), text=unit)
        built.with_suffix(".part").rename(built)
    shutil.copy(built, TARGET / name)


def main() -> None:
    """TARGET ends up with those probes and no others."""
    shutil.rmtree(TARGET, ignore_errors=True)
    for folder in (WORK, TARGET):
        folder.mkdir(parents=True, exist_ok=True)
    listed = tomllib.loads((ROOT / "packaging/probes.toml").read_text())
    libraries = stand_in_libraries()
    with ThreadPoolExecutor(int(os.environ.get("JOBS", "2"))) as pool:
        jobs = [
            pool.submit(build, pytorch(release), python, python_headers(python), libraries)
            for release, pythons in listed.items()
            for python in pythons
        ]
    for job in jobs:
        job.result()


main()
