"""Nothing of the user's is lost."""

import os
import random
import signal
import subprocess
import time

import pytest

from harness import BIN, PYTHON, files_in, info, printed, run, trace_command


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"precious {name}")


def test_every_way_of_saving_leaves_checkpoints_as_they_were(script):
    program = script("""
        import os, pathlib, pickle, shutil
        from safetensors.torch import load_file, save_file
        from torch import save
        shutil.rmtree("run")  # before the device is in use
        weights = {"w": torch.ones(2, device="cuda")}
        save(weights, "best.pt")
        torch.save(weights, f="plain", _use_new_zipfile_serialization=False)
        torch.save(weights, "fresh")
        save_file(weights, "best.safetensors")
        with open("unnamed.dat", "wb") as file:
            torch.save(weights, file)
        with open("new.dat", "wb") as file:
            pickle.dump(weights, file)
        torch.save(weights, "next.tmp")
        os.replace("next.tmp", "next.pt")
        torch.save(weights, "last.partial-1")
        os.replace("last.partial-1", "elsewhere/target.pt")
        shutil.copy2("next.pt", "link.pt")
        os.makedirs("run/checkpoint-3")
        pathlib.Path("run/checkpoint-3/trainer_state.json").write_text("{}")
        os.symlink("next.pt", "latest.pt")
        assert os.system("mv best.pt older.pt && rm old/*.pth && cp next.pt best.pt") == 0
        assert os.listdir("old") == []
        for name in ("best.pt", "older.pt", "link.pt"):
            assert torch.load(name)["w"].shape == (2,)
        assert load_file("best.safetensors")["w"].shape == (2,)
        pathlib.Path("log.txt").write_text("ordinary")
        pathlib.Path("figures.json").write_text("ordinary")
    """)
    folder = program.folder
    plant(folder, "best.pt", "plain", "best.safetensors", "old/1.pth", "old/2.pth", "log.txt")
    plant(folder, "run/last.ckpt", "run/notes.txt", "elsewhere/target.pt")
    (folder / "link.pt").symlink_to("elsewhere/target.pt")
    (folder / "unnamed.dat").write_bytes(b"PK\x03\x04archive/data.pkl")
    before = files_in(folder)
    assert "left as before" in program.run().stderr
    after = files_in(folder)
    assert [after.pop(name)[0] for name in ("log.txt", "figures.json")] == [b"ordinary"] * 2
    del before["log.txt"]
    assert after == before
    assert not os.path.lexists(folder / "latest.pt")
    assert not (folder / "run/checkpoint-3").exists()


def test_what_is_saved_before_the_device_is_used_is_real_and_stays(script):
    program = script("""
        torch.save(torch.arange(3), "tokens.pt")
        torch.save(torch.arange(3), "start.pt")
        torch.save(torch.ones(3, device="cuda"), "start.pt")
    """)
    program.run()
    assert [path.name for path in program.folder.glob("*.pt")] == ["tokens.pt"]


def test_a_trace_may_be_written_among_checkpoints(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    use = f"{PYTHON} -c 'import torch; torch.empty(SIZE, device=0)'"
    line = f"{use.replace('SIZE', '1')}; {use.replace('SIZE', '1 << 28')}"
    _, trace = trace_command(tmp_path / "checkpoints", "", "sh", "-c", line)
    assert info(trace)["peak_allocated_bytes"] == 1 << 30


RANDOM_CHANGES = """
import ctypes, json, os, random, shutil, sys
if "VRAMCAST_RUN" in os.environ:
    ctypes.CDLL(None).vramcast_guard_device_in_use()
draw, log = random.Random(int(sys.argv[1])), []
folders = [".", "a", "b", "a/c"]
def path():
    return f"{draw.choice(folders)}/{draw.choice('xyz')}.pt"
def write(mode):
    with open(path(), mode) as file:
        file.write(str(draw.random()))
actions = [
    lambda: write("w"), lambda: write("a"), lambda: write("x"), lambda: os.remove(path()),
    lambda: os.replace(path(), path()), lambda: shutil.copy(path(), path()) and None,
    lambda: os.mkdir(draw.choice(folders[1:])), lambda: os.rmdir(draw.choice(folders[1:])),
    lambda: shutil.rmtree(draw.choice(folders[1:])) if draw.random() < 0.3 else None,
    lambda: os.rename(*draw.sample(folders[1:], 2)),
]
for _ in range(150):
    try:
        draw.choice(actions)()
        failed = False
    except OSError:
        failed = True
    log.append([failed, sorted(
        (top, sorted(inner), sorted((name, open(f"{top}/{name}").read()) for name in names))
        for top, inner, names in os.walk(".")
    )])
print(json.dumps(log))
"""


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_look_real_to_the_program_and_leave_no_mark(tmp_path, seed):
    names = [f"{folder}/{name}.pt" for folder in (".", "a", "b", "a/c") for name in "xyz"]
    names = random.Random(seed).sample(names, 8)
    for folder in ("real", "guarded"):
        plant(tmp_path / folder, *names)
    command = [PYTHON, "-c", RANDOM_CHANGES, str(seed)]
    real = subprocess.run(
        command, cwd=tmp_path / "real", capture_output=True, text=True, check=True
    )
    before = files_in(tmp_path / "guarded")
    guarded = run(
        "trace", "run", "-o", tmp_path / "t", "--", *command, cwd=tmp_path / "guarded", expect=2
    )
    assert printed(guarded) == printed(real)
    assert files_in(tmp_path / "guarded") == before


def test_new_checkpoints_go_even_if_the_launcher_is_killed(script):
    program = script("""
        import time
        torch.save(torch.ones(2, device="cuda"), "last.pt")
        print(flush=True)
        time.sleep(600)
    """)
    command = [BIN / "trace", "run", "--", PYTHON, program.path]
    env = {**os.environ, "TMPDIR": str(program.folder)}
    launcher = subprocess.Popen(
        command, cwd=program.folder, stdout=subprocess.PIPE, start_new_session=True, env=env
    )
    launcher.stdout.readline()
    assert (program.folder / "last.pt").exists()
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.wait()
    deadline = time.monotonic() + 60
    while (program.folder / "last.pt").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_trackers_are_off_and_tuned_kernels_stay_out_of_the_users_cache(script):
    program = script("""
        import os, huggingface_hub
        torch.ones(1, device="cuda")
        try:
            huggingface_hub.HfApi().create_commit()
        except RuntimeError as error:
            print(json.dumps([str(error), dict(os.environ)]))
    """)
    theirs = {
        "WANDB_MODE": "online",
        "MLFLOW_TRACKING_URI": "theirs",
        "TORCHINDUCTOR_CACHE_DIR": "theirs",
    }
    refusal, seen = printed(program.run(env=theirs))
    assert "upload" in refusal
    assert seen["WANDB_MODE"] == "disabled"
    assert "theirs" not in (seen["MLFLOW_TRACKING_URI"], seen["TORCHINDUCTOR_CACHE_DIR"])


def test_a_program_that_fills_the_hosts_memory_is_stopped_with_advice(script):
    program = script("""
        import time
        torch.ones(1, device="cuda")
        layers = []
        for _ in range(12):
            layers.append(nn.Linear(8192, 8192))
        time.sleep(5)
        print("built")
    """)
    result = program.run("--host-memory", "1.5GiB", expect=3)
    assert result.stdout == ""
    assert 'torch.device("cuda")' in result.stderr
    assert info(program.trace)["ending"] == "host-memory"


def test_a_7b_model_is_traced_in_little_host_memory(traces):
    summary = info(traces("hf:llama2-7b", 1, "--host-memory", "3GiB"))
    assert summary["parameters"] == 6_738_415_616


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
