"""Installs vramcast outside the checkout, each way that docs/install.md gives, and uses it."""

import fcntl
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tomllib

from harness import BIN, ROOT, SAMPLE
from trace_reading import read_trace, text

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
VERSION = PROJECT["project"]["version"]
EVERYWHERE = re.compile(r"lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)\.so")
PRINT_PROGRAM = "from vramcast.installation import program; print(program())"


def call(*command, expect=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=3600, **options)
    assert result.returncode == expect, f"{result.stdout}\n{result.stderr}"
    return result


class Environment:
    """A fresh venv that is not activated, and has no PyTorch."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = folder / "an env"
        self.python = self.prefix / "bin/python"
        call(sys.executable, "-m", "venv", "--without-pip", self.prefix)
        (self.packages,) = self.prefix.glob("lib/*/site-packages")

    def pip(self, *arguments):
        call(sys.executable, "-m", "pip", "--python", self.python, *arguments, cwd=self.folder)

    def add_pytorch(self):
        """That of .venv. Python does not read the .pth files there, so vramcast stays behind."""
        packages = Path(importlib.util.find_spec("torch").origin).parents[1]
        (self.packages / "pytorch.pth").write_text(str(packages))

    def run(self, command, *arguments, expect=0, **variables):
        dropped = ("PYTHONPATH", "VRAMCAST_PYTHON", "VRAMCAST_CUDNN", "LD_LIBRARY_PATH")
        kept = {name: value for name, value in os.environ.items() if name not in dropped}
        program = self.prefix / "bin" / command
        return call(program, *arguments, expect=expect, cwd=self.folder, env=kept | variables)

    def check_main_job(self):
        self.add_pytorch()
        self.run("trace", "run", "yolov3", "--bs", "16")
        trace = read_trace(self.folder / "yolov3-bs16.vtrace")
        origins = {text(trace, one.file): one.Origin.Name(one.origin) for one in trace.frames}
        assert origins["vramcast/workloads/darknet.py"] == "LIBRARY"
        assert "USER" not in origins.values()
        assert not [name for name in origins if os.path.dirname(name) == "vramcast"]

        question = ("--gpu", "2080ti", "--bs", "8")
        # With no workspaces cached, the answers agree only if this installation finds cuDNN.
        answer = self.run("simulate", *question, VRAMCAST_CACHE=self.folder / "cache").stdout
        assert "fits: batch 8" in answer
        assert answer == call(BIN / "simulate", *question, cwd=self.folder).stdout

    def check_stands_alone(self):
        assert self.run("python", "-c", PRINT_PROGRAM).stdout == f"{self.prefix}/bin/vramcast\n"
        library = self.prefix / "lib/vramcast"
        for file in [
            self.prefix / "bin/vramcast",
            library / "vramcast-cudnn",
            *library.glob("*.so*"),
        ]:
            for name, path in re.findall(r"(\S+) => (.*)", call("ldd", file).stdout):
                assert EVERYWHERE.match(name) or path.startswith(str(self.prefix)), (file, name)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built once, however many workers ask."""
    if not shutil.which("micromamba"):
        pytest.skip("the wheel is built with micromamba")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "wheel"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("*.whl")):
            call(ROOT / "packaging/wheel", folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def test_the_wheel_suits_any_python_and_requires_nothing(wheel):
    assert wheel.name == f"vramcast-{VERSION}-py3-none-manylinux_2_28_x86_64.whl"
    information = zipfile.Path(wheel, f"vramcast-{VERSION}.dist-info/")
    required = re.findall(r"Requires-Dist: (.*)", (information / "METADATA").read_text())
    assert all("extra ==" in one for one in required)
    assert (information / "licenses/THIRD_PARTY_NOTICES").exists()


def test_the_wheel_has_each_probe_and_no_path_of_its_builder(wheel):
    listed = tomllib.loads((ROOT / "packaging/probes.toml").read_text())
    with zipfile.ZipFile(wheel) as files:
        probes = re.findall(r"probes/torch-([\d.]+)-\w+-python-([\d.]+)\.so", str(files.namelist()))
        assert not [one for one in files.namelist() if bytes(ROOT) in files.read(one)]
    assert sorted(probes) == sorted((one, python) for one in listed for python in listed[one])


def test_the_wheel_traces_on_glibc_2_28_with_no_compiler_and_no_headers(wheel, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("it changes its root folder")
    done = call(ROOT / "tests/packaging/in_bare_root", wheel, tmp_path / "root", sys.executable)
    assert "glibc 2.28" in done.stdout
    assert "compiling the probe" not in done.stderr
    assert "fits: batch 8 on NVIDIA GeForce RTX 2080 Ti" in done.stdout


def test_the_wheel_gives_the_main_job(wheel, environment):
    environment.pip("install", "--no-index", wheel)
    environment.check_stands_alone()
    environment.check_main_job()


def test_without_pytorch_only_tracing_is_refused(wheel, environment):
    environment.pip("install", "--no-index", wheel)
    assert environment.run("vramcast", "--version").stdout == f"vramcast {VERSION}\n"
    cache = environment.folder / "cache"
    answer = environment.run("simulate", SAMPLE, "--gpu", "a100-80gb", VRAMCAST_CACHE=cache)
    assert "fits: batch 16" in answer.stdout
    environment.run("trace", "export", SAMPLE, "--to", "perfetto", "-o", "step.json")
    refused = environment.run("trace", "run", "yolov3", "--bs", "16", expect=2).stderr
    assert f"needs the package torch, which {environment.python} lacks" in refused
    assert "Traceback" not in refused


def test_the_wheel_adds_one_importable_name_and_uninstalls(wheel, environment):
    environment.pip("install", "--no-index", wheel)
    folder = Path(environment.run("python", "-c", "import sys; print(sys.path[-1])").stdout.strip())
    assert [one.name for one in folder.iterdir()] == ["vramcast"]
    assert (folder / "vramcast/py.typed").exists()
    environment.pip("uninstall", "--yes", "vramcast")
    assert [one for one in environment.prefix.rglob("*") if "vramcast" in one.name] == []


def test_a_git_url_gives_the_main_job(environment, full):
    if not full:
        pytest.skip("it downloads NVIDIA's packages for their headers; run with --full")
    environment.pip("install", f"git+{ROOT.as_uri()}")
    environment.check_stands_alone()
    environment.check_main_job()


def test_cmake_installs_to_a_prefix(environment):
    call("cmake", "--install", ROOT / "build", "--prefix", environment.prefix)
    environment.check_stands_alone()
    assert "2080ti" in environment.run("vramcast", "gpus").stdout


def test_make_setup_leaves_the_package_importable(tmp_path):
    assert call(BIN / "python", "-c", PRINT_PROGRAM, cwd=tmp_path).stdout == f"{BIN}/vramcast\n"


def test_missing_libraries_are_named_with_the_way_out(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "simdjson")]
    message = call("cmake", "-S", ROOT, "-B", tmp_path, *hidden, expect=1).stderr
    assert "Not found: fmt, simdjson." in message
    assert "packages.txt" in message


def test_pip_builds_with_the_headers_that_make_setup_adds():
    pins = re.findall(r"^nvidia\S+", (ROOT / "requirements-headers.txt").read_text(), re.MULTILINE)
    assert set(pins) <= set(PROJECT["build-system"]["requires"])


@pytest.mark.parametrize(
    ("system", "way"), [("WIN32=1", "wsl --install"), ("SYSTEM_NAME=Darwin", "docker run")]
)
def test_another_system_is_told_the_way(tmp_path, system, way):
    name, value = system.split("=")
    script = tmp_path / "there.cmake"
    script.write_text(
        f'set(CMAKE_HOST_{name} {value})\ninclude("{ROOT}/cmake/other_systems.cmake")'
    )
    assert way in call("cmake", "-P", script, expect=1).stderr
