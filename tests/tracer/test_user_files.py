"""A traced run leaves no mark, though to the command its changes look real."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import BIN, GIB, MIB, PROGRAMS, PYTHON, info, printed, refusal, trace_command
from user_trees import everything_in, plant, run_in_layer


def test_every_way_of_saving_is_held_back(script):
    program = script("""
        import os, shutil, sqlite3, tempfile
        import numpy as np
        from safetensors.torch import load_file, save_file
        shutil.rmtree("run")  # before the device is in use
        torch.save(torch.arange(3), "tokens.pt")
        weights = {"w": torch.ones(2, device="cuda")}
        torch.save(weights, "best.pt")
        save_file(weights, "best.safetensors")  # by system calls of its own
        torch.save(weights, "next.tmp")
        os.replace("next.tmp", "elsewhere/target.pt")
        np.save("features.npy", np.arange(4))
        np.load("features.npy", mmap_mode="r+")[0] = 7
        with sqlite3.connect("runs.db") as database:
            database.execute("create table losses (loss)")
        os.makedirs("run/checkpoint-3")
        os.remove(f"{tempfile.gettempdir()}/work.txt")
        assert os.system("env -i /bin/sh -c 'mv best.pt older.pt && rm old/*; : > log.txt'") == 0
        assert os.listdir("old") == [] and os.listdir("run") == ["checkpoint-3"]
        for name in ("older.pt", "link.pt"):
            assert torch.load(name)["w"].shape == (2,)
        assert load_file("best.safetensors")["w"].shape == (2,)
        assert np.load("features.npy")[0] == 7 and open("log.txt").read() == ""
    """)
    folder = program.folder
    plant(folder, "best.pt", "best.safetensors", "old/1.pth", "old/2.pth", "log.txt")
    plant(folder, "run/last.ckpt", "run/notes.txt", "elsewhere/target.pt", "temporary/work.txt")
    (folder / "link.pt").symlink_to("elsewhere/target.pt")
    before = everything_in(folder)
    said = program.run(env={"TMPDIR": str(folder / "temporary")}).stderr
    after = everything_in(folder)
    assert after.keys() == before.keys()
    del before["temporary"], after["temporary"]  # the run's own folder was there
    assert after == before
    assert "held back 7 files written (best.safetensors, elsewhere/target.pt, ...)" in said
    assert "5 files removed (best.pt, old/1.pth, ...); --keep PATH" in said


@pytest.mark.parametrize("shortcut", [True, False])
@pytest.mark.parametrize("seed", range(int(os.environ.get("VRAMCAST_TEST_SEEDS", "8"))))
def test_random_changes_look_real_to_the_program_and_leave_no_mark(tmp_path, seed, shortcut):
    names = [f"{folder}/{name}" for folder in (".", "a", "b", "a/c") for name in "xyz"]
    names = random.Random(seed).sample(names, 8)
    for folder in (tmp_path / "real", tmp_path / "held"):
        plant(folder, *names)
        os.truncate(folder / names[0], 2 * MIB)
        (folder / names[1]).unlink()
        (folder / names[1]).symlink_to("../a/y")
        (folder / "way").symlink_to("a")
    command = [PYTHON, PROGRAMS / "random_file_changes.py", str(seed)]
    real = subprocess.run(command, cwd=tmp_path / "real", capture_output=True, check=True)
    before = everything_in(tmp_path / "held")
    command = command if shortcut else ["env", "-u", "LD_PRELOAD", *command]
    held = run_in_layer(tmp_path / "held", command, "-o", tmp_path / "t")
    for number, (seen, right) in enumerate(zip(printed(held), printed(real), strict=True)):
        assert seen == right, number
    assert everything_in(tmp_path / "held") == before


def test_a_shell_and_its_tools_work_in_the_layer(tmp_path):
    plant(tmp_path, "data/a.txt", "data/deep/b.txt", "notes.txt")
    before = everything_in(tmp_path)
    line = """set -e
        tar cf all.tar data; mkdir copy; tar xf all.tar -C copy; diff -r data copy/data
        chmod 600 notes.txt; touch -d 2001-01-01 notes.txt data; sed -i s/precious/new/ notes.txt
        mv data moved; cd moved/deep; basename "$(dirname "$(/bin/pwd)")"; cd ../..
        printf '#!/bin/sh -e\\necho "$0" "$@"\\n' > copy/run; chmod +x copy/run; copy/run 1 2
        cp /bin/readlink copy; basename "$(copy/readlink /proc/self/exe)"
        mkfifo pipe; echo through > pipe & cat pipe
        echo out > /dev/stdout; exec 5< copy/data/a.txt; echo again > /dev/fd/5; cat copy/data/a.txt
        exec 6< moved/a.txt; echo again > /proc/self/fd/6; cat moved/a.txt
        rm -r moved copy pipe; find . | sort; cat notes.txt
    """
    assert run_in_layer(tmp_path, ["bash", "-c", line]).stdout.split("\n") == [
        *("moved", "copy/run 1 2", "readlink", "through", "out", "again", "again"),
        *(".", "./all.tar", "./notes.txt", "new notes.txt"),
    ]
    assert everything_in(tmp_path) == before


def test_attributes_are_not_changed_through_a_descriptor(tmp_path):
    plant(tmp_path, "data/a.txt")
    before = everything_in(tmp_path)
    run_in_layer(
        tmp_path,
        """
        for name in ("data", "data/a.txt"):
            descriptor = os.open(name, os.O_RDONLY)
            os.chmod(descriptor, 0o700), os.utime(descriptor, (1, 1))
        open("data/a.txt", "w").close()
        os.chmod(descriptor, 0o400), os.link("data/a.txt", "second")
    """,
    )
    assert everything_in(tmp_path) == before


def large_file(path, size):
    with path.open("wb") as file:
        for _ in range(size // MIB):
            file.write(b"\1" * MIB)


STORED = """
    def stored():
        files = os.scandir(os.environ["VRAMCAST_RUN"] + "/files")
        return sum(one.stat().st_blocks * 512 for one in files)
"""


def test_a_large_file_is_copied_only_at_its_first_write(tmp_path):
    large_file(tmp_path / "tokens.bin", 8 * MIB)
    before = everything_in(tmp_path)
    result = run_in_layer(
        tmp_path,
        STORED
        + """
    import fcntl, numpy as np, time
    tokens = np.memmap("tokens.bin")  # for writing, as is its default
    file, reader = open("tokens.bin", "r+b", 0), open("tokens.bin", "rb", 0)
    fcntl.flock(file, fcntl.LOCK_EX)
    file.seek(5)
    seen = [int(tokens.sum()), stored()]
    waiting, go = os.pipe()
    if os.fork() == 0:
        os.read(waiting, 1)
        tokens[6] = tokens[5] + 1
        os._exit(0)
    time.sleep(0.1)
    file.write(b"\\2"), os.write(go, b"1"), os.wait()
    print(json.dumps([*seen, stored() >> 20, tokens[4:8].tolist(), list(reader.read(8)[4:])]))
    """,
    )
    assert printed(result) == [8 * MIB, 0, 8, [1, 2, 3, 1], [1, 2, 3, 1]]
    assert everything_in(tmp_path) == before


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_large_database_takes_changes_from_several_processes(tmp_path, journal):
    make = f"""import sqlite3
with sqlite3.connect("runs.db") as database:
    database.execute("pragma journal_mode = {journal}")
    database.execute("create table runs as select randomblob(3000000) as note")
database.close()"""
    subprocess.run([PYTHON, "-c", make], cwd=tmp_path, check=True)
    before = everything_in(tmp_path)
    result = run_in_layer(
        tmp_path,
        """
        import sqlite3
        for _ in range(3):
            if os.fork() == 0:
                database = sqlite3.connect("runs.db", timeout=60)
                for _ in range(10):
                    with database:
                        database.execute("insert into runs values (1)")
                database.close()
                os._exit(0)
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
        print(sqlite3.connect("runs.db").execute("select count(*) from runs").fetchone()[0])
    """,
    )
    assert printed(result) == 31
    assert everything_in(tmp_path) == before


def test_a_junk_checkpoint_takes_little_of_the_disk_and_still_loads(script):
    program = script(
        STORED
        + """
    import os, shutil
    from safetensors import safe_open
    from safetensors.torch import save_file
    weights = {str(i): torch.randn(1 << 23, device="cuda") for i in range(32)}
    torch.save({**weights, "real": torch.arange(1 << 20)}, "last.pt")
    shutil.copy("last.pt", "best.pt")
    save_file(weights, "last.safetensors")
    import numpy as np
    np.savez("features.npz", torch.randn(1 << 24, device="cuda").cpu().numpy())
    assert np.load("features.npz")["arr_0"][-1] > 0
    loaded = torch.load("best.pt", mmap=True, map_location="cpu")
    assert torch.equal(loaded["real"], torch.arange(1 << 20)) and loaded["31"].shape == (1 << 23,)
    assert safe_open("last.safetensors", "pt").get_tensor("31").shape == (1 << 23,)
    print(json.dumps([os.path.getsize("best.pt") + os.path.getsize("last.safetensors"), stored()]))
    """
    )
    size, stored = printed(program.run())
    assert size > 2 * GIB
    assert stored < 420 * MIB  # 64 of them are the archive


def test_what_is_kept_is_real(tmp_path):
    plant(tmp_path, "out/old.txt", "out/log.txt", "out/moved.txt", "raw/data.csv", "other.txt")
    (tmp_path / "out/way").symlink_to("../other.txt")
    flags = ["--keep", "out/", "--keep", "runs/1/best.pt", "--keep", "final/model"]
    result = run_in_layer(
        tmp_path,
        """
        def write(path, mode="w"):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, mode) as file:
                file.write("!")
        write("out/log.txt", "a"), write("out/new/a.txt"), os.remove("out/old.txt")
        write("out/way"), os.link("other.txt", "out/linked"), write("out/linked", "a")
        write("runs/1/next.tmp"), os.replace("runs/1/next.tmp", "runs/1/best.pt"), write("runs/1/b")
        write("staged/model/weights"), write("staged/notes"), os.rename("staged", "final")
        os.rename("raw", "out/raw"), os.rename("out/moved.txt", "gone.txt")
        print(json.dumps(sorted(os.listdir("runs/1") + os.listdir("final") + os.listdir("out"))))
    """,
        *flags,
    )
    assert printed(result) == sorted(
        ["b", "best.pt", "model", "notes", "linked", "log.txt", "new", "raw", "way"]
    )
    files = {name: found[0] for name, found in everything_in(tmp_path).items() if found[0]}
    assert files == {
        "final/model/weights": b"!",
        "other.txt": b"precious other.txt",
        "out/linked": b"!!",
        "out/log.txt": b"precious out/log.txt!",
        "out/moved.txt": b"precious out/moved.txt",  # or it would be lost
        "out/new/a.txt": b"!",
        "out/raw/data.csv": b"precious raw/data.csv",
        "out/way": "../other.txt",
        "raw/data.csv": b"precious raw/data.csv",
        "runs/1/best.pt": b"!",
    }
    assert "--keep needs a path" in refusal(
        "trace", "run", "--keep", "", "--", "true", cwd=tmp_path
    )


def test_a_kept_path_that_is_moved_away_is_kept_again_and_loses_nothing(tmp_path):
    plant(tmp_path, "out/a", "m.json", "runs/old/b", "back/c", "cleared/d")
    flags = [f"--keep={one}" for one in ("out", "m.json", "runs/old", "back", "cleared")]
    line = """set -e
        mv out out.old; mkdir out; echo 1 > out/a
        mv m.json m.bak; echo 2 > m.tmp; mv m.tmp m.json
        mv runs before; mkdir -p runs/old; ls runs/old; echo 3 > runs/old/b
        mv back away; mv away back; echo 4 >> back/c
        rm -r cleared; mkdir cleared; echo 5 > cleared/e
        cat out.old/a m.bak before/old/b
    """
    result = run_in_layer(tmp_path, ["sh", "-c", line], *flags, "-o", "cleared/t.vtrace")
    assert result.stdout == "precious out/aprecious m.jsonprecious runs/old/b"
    assert {name: found[0] for name, found in everything_in(tmp_path).items() if found[0]} == {
        "out/a": b"1\n",
        "out.1/a": b"precious out/a",
        "m.json": b"2\n",
        "m.json.1": b"precious m.json",
        "runs/old/b": b"3\n",
        "runs/old.1/b": b"precious runs/old/b",
        "back/c": b"precious back/c4\n",
        "cleared/e": b"5\n",
    }


def test_a_folder_has_the_time_of_its_last_change(tmp_path):
    plant(tmp_path, "runs/a/log", "runs/b/log", "first.py")
    os.utime(tmp_path / "runs/a", (1, 1))
    result = run_in_layer(
        tmp_path,
        """
        import importlib.util
        assert importlib.util.find_spec("first") and not importlib.util.find_spec("generated")
        open("runs/a/last.pt", "w").close(), open("generated.py", "w").close()
        import generated
        print(max(["runs/b", "runs/a"], key=os.path.getmtime), flush=True)
        os.system("ls -t runs")
    """,
    )
    assert result.stdout.split() == ["runs/a", "a", "b"]


def test_workers_that_lock_a_large_file_lose_no_write(tmp_path):
    (tmp_path / "index.txt").write_text("\n" * 2 * MIB)
    result = run_in_layer(
        tmp_path,
        """
        import fcntl, resource, time
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for _ in range(3):
            if os.fork() == 0:
                with open("index.txt", "r+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    count = len(file.read().split())
                    time.sleep(0.1)
                    print(count, file=file)
                os._exit(0)
        os.wait(), os.wait(), os.wait()
        print(json.dumps(open("index.txt").read().split()))
    """,
    )
    assert printed(result) == ["0", "1", "2"]


def test_a_trace_is_written_into_a_folder_that_the_command_clears(tmp_path):
    plant(tmp_path, "out/log.txt")
    use = f"{PYTHON} -c 'import torch; torch.empty(1 << 28, device=0)'"
    _, trace = trace_command(tmp_path / "out", "", "sh", "-c", f"cd ..; rm -r out && {use}")
    assert info(trace)["peak_allocated_bytes"] == GIB
    assert sorted(os.listdir(tmp_path / "out")) == ["log.txt", "out.vtrace"]


def start(folder, source, **options):
    command = [BIN / "trace", "run", "--", PYTHON, "-c", source]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, text=True, **pipes, **options)


def test_a_real_job_beside_it_keeps_its_files_and_sees_none_of_the_trace(tmp_path):
    launcher = start(
        tmp_path,
        """
import os
os.mkdir("out"), open("out/last.pt", "w").write("traced"), input("\\n")
print(open("out/last.pt").read()), os.remove("out/last.pt"), os.rmdir("out")
""",
    )
    launcher.stdout.readline()
    assert not (tmp_path / "out").exists()
    plant(tmp_path, "out/last.pt")
    assert launcher.communicate("\n", timeout=60)[0] == "traced\n"
    assert (tmp_path / "out/last.pt").read_text() == "precious out/last.pt"


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def state_of(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def test_killing_the_launcher_ends_the_command_and_its_layer(tmp_path):
    (tmp_path / "temporary").mkdir()
    launcher = start(
        tmp_path,
        """
import os, subprocess, time
open("last.pt", "w").close()
print(os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
time.sleep(600)
""",
        env={**os.environ, "TMPDIR": str(tmp_path / "temporary")},
    )
    processes = launcher.stdout.readline().split()
    assert [state_of(one) != "Z" for one in processes] == [True, True]
    launcher.kill()
    launcher.wait()
    wait_until(lambda: all(state_of(one) == "Z" for one in processes))
    wait_until(lambda: list(everything_in(tmp_path)) == ["temporary"])


def test_the_command_can_be_stopped_and_continued(tmp_path):
    launcher = start(tmp_path, "import os; print(os.getpid(), flush=True); print(input())")
    process = int(launcher.stdout.readline())
    os.kill(process, signal.SIGSTOP)
    wait_until(lambda: state_of(process) in "tT")
    os.kill(process, signal.SIGCONT)
    assert launcher.communicate("on\n", timeout=60)[0] == "on\n"


def test_pruning_empty_folders_leaves_the_cache_of_kernels(tmp_path):
    source = """
        from pathlib import Path
        kernels = Path(os.environ["TRITON_CACHE_DIR"])
        (kernels / "kernel" / "scratch").mkdir(parents=True, exist_ok=True)
        (kernels / "kernel" / "code").write_text("compiled")
        os.removedirs(kernels / "kernel" / "scratch")  # as Triton does
        print(json.dumps((kernels / "kernel" / "code").exists()))
    """
    result = run_in_layer(tmp_path, source)
    assert printed(result)
    assert "removed" not in result.stderr


def test_tuned_kernels_stay_out_of_the_users_cache(tmp_path):
    source = "print(json.dumps(os.environ['TORCHINDUCTOR_CACHE_DIR']))"
    result = run_in_layer(tmp_path, source, env={"TORCHINDUCTOR_CACHE_DIR": "theirs"})
    assert printed(result).endswith("/compiled/inductor")
