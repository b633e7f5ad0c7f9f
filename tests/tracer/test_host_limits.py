"""What a run needs of the host: memory, processes, disks and the cache."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BIN, PYTHON, SAMPLE, info, printed, run, trace_command
from user_trees import run_in_layer


def test_a_program_that_fills_the_hosts_memory_is_stopped_with_advice(script):
    program = script("""
        import time
        torch.ones(1, device="cuda")
        layers = []
        for _ in range(12):
            layers.append(torch.ones(8192, 8192))
        time.sleep(5)
        print("built")
    """)
    result = program.run("--host-memory", "1.5GiB", expect=3)
    assert result.stdout == ""
    assert "weights take host memory where" in result.stderr
    assert info(program.trace)["ending"] == "host-memory"


def test_a_7b_model_is_traced_in_little_host_memory(traces):
    summary = info(traces("hf:llama2-7b", 1, "--host-memory", "3GiB"))
    assert summary["parameters"] == 6_738_415_616


@pytest.mark.afresh
def test_a_shell_script_that_starts_python_as_a_child_leaves_no_worker(script):
    program = script("""
        data = torch.utils.data.TensorDataset(torch.randn(4096, 8))
        loader = torch.utils.data.DataLoader(data, 4, num_workers=2, pin_memory=True)
        model = nn.Linear(8, 8).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        batches = iter(loader)
        print(*(worker.pid for worker in batches._workers), flush=True)
        for (batch,) in batches:
            assert batch.is_pinned()
            model(batch.cuda(non_blocking=True)).sum().backward()
            optimizer.step()
    """)
    launch = program.folder / "launch.sh"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '{program.path}'])"
    launch.write_text(f'#!/bin/sh\ncd /\n{PYTHON} -c "{child}"\n')
    launch.chmod(0o755)
    result, trace = trace_command(program.folder, "", "./launch.sh")
    workers = result.stdout.split()
    assert len(workers) == 2
    assert not any(os.path.exists(f"/proc/{worker}") for worker in workers)
    assert info(trace)["steps"] == 3


def cache_of_its_own(folder):
    """With the probe, which takes a minute to build."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramcast"
    asked = "from vramcast.probe_build import build; print(build())"
    probe = Path(
        subprocess.check_output(
            [PYTHON, "-c", asked], text=True, env={"VRAMCAST_CACHE": str(usual), **os.environ}
        ).strip()
    )
    (folder / "probe").mkdir(parents=True)
    return Path(shutil.copy(probe, folder / "probe")), probe


def test_a_damaged_probe_is_rebuilt(script, tmp_path):
    copy, whole = cache_of_its_own(tmp_path / "cache")
    os.truncate(copy, copy.stat().st_size // 2)
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\ncp {whole} "$2"\n')
    compiler.chmod(0o755)
    program = script("torch.ones(1, device='cuda')")
    env = {"VRAMCAST_CACHE": str(tmp_path / "cache"), "CXX": str(compiler)}
    assert "cache is damaged" in program.run(env=env).stderr
    assert "cache is damaged" not in program.run(env=env).stderr


def test_damaged_kernels_and_bytecode_are_thrown_out(tmp_path):
    (tmp_path / "helper.py").write_text("value = 7")
    source = """
import helper, json, os, pathlib
kernel = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernel.json")
was_cached = kernel.exists()
if not was_cached:
    kernel.parent.mkdir(exist_ok=True)
    kernel.write_text("[1, 2]")
print(json.dumps([was_cached, json.loads(kernel.read_text()), helper.value]))
"""
    cache = tmp_path / "cache"

    def again():
        env = {"VRAMCAST_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
        return printed(run_in_layer(tmp_path, source, env=env))

    assert [again(), again()] == [[False, [1, 2], 7], [True, [1, 2], 7]]
    assert not (tmp_path / "__pycache__").exists()
    (bytecode,) = cache.rglob("helper.*.pyc")
    for path in (bytecode, cache / "compiled/triton/kernel.json"):
        os.truncate(path, path.stat().st_size - 3)
    assert again() == [False, [1, 2], 7]


@pytest.mark.parametrize(
    "command",
    [
        ["trace", "run", "--", PYTHON, "-c", "print(1)"],
        ["trace", "info", SAMPLE],
        ["vramcast", "gpus", "--json"],
        ["vramcast", "--help"],
    ],
)
def test_a_full_standard_output_is_named(tmp_path, command):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [BIN / command[0], *command[1:]],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
        )
    assert result.returncode == 2
    assert "standard output" in result.stderr.splitlines()[-1]
    assert "No space left" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "change", ["open('new', 'wb').write(os.urandom(1 << 25))", "open('old', 'ab', 0).write(b'1')"]
)
def test_a_full_disk_is_named(tmp_path, change):
    if subprocess.run(["unshare", "-Urm", "true"], check=False).returncode != 0:
        pytest.skip("no small disk can be mounted here")
    (tmp_path / "small").mkdir()
    (tmp_path / "old").write_bytes(os.urandom(1 << 25))
    line = 'mount -t tmpfs -o size=16m none small && TMPDIR=$PWD/small exec "$@"'
    command = [BIN / "trace", "run", "--", PYTHON, "-c", f"import os; {change}"]
    result = run(
        shutil.which("unshare"), "-Urm", "sh", "-c", line, "sh", *command, cwd=tmp_path, expect=2
    )
    assert f"the disk of {tmp_path / 'small'}" in result.stderr.splitlines()[-1]
    assert "is full" in result.stderr.splitlines()[-1]
