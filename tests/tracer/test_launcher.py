"""`trace run -- COMMAND`: how runs end, and what they leave."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BIN, MIB, PYTHON, Script, assumption_names, info, refusal, run, simulate

LOOP = """
model = nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
for step in range(1000):
    model(torch.ones(4, 64, device="cuda")).sum().backward()
    optimizer.step()
    print("finished", step, flush=True)
"""


@pytest.mark.afresh
def test_the_step_limit_ends_the_whole_command(script):
    program = script(
        """
import subprocess
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
"""
        + LOOP
    )
    line = f"{PYTHON} {program.path}; touch went-on"
    result = run(
        "trace", "run", "--steps", 2, "--bs", 4, "--", "sh", "-c", line, cwd=program.folder
    )
    helper, *output = result.stdout.splitlines()
    assert output == ["finished 0"]
    assert not Path("/proc", helper).exists()
    (trace,) = set(program.folder.iterdir()) - {program.path}
    assert (info(trace)["steps"], info(trace)["ending"]) == (2, "step-limit")


def test_a_step_waits_for_every_optimizer(script):
    program = script("""
        critic, generator = (nn.Linear(4, 4).cuda() for _ in range(2))
        optimizers = [torch.optim.Adam(one.parameters()) for one in (critic, generator)]
        while True:
            for optimizer in [optimizers[0]] * 5 + [optimizers[1]]:
                critic(generator(torch.ones(2, 4, device="cuda"))).sum().backward()
                print(optimizers.index(optimizer), end="")
                optimizer.step()
    """)
    assert program.run("--steps", 2).stdout == "000001" * 2


@pytest.mark.parametrize(
    ("death", "error"),
    [
        ("raise ValueError('bad label')", "ValueError: bad label"),
        ("raise SystemExit(7)", "exit code 7"),
        ("import os, time; time.sleep(1); os.abort()", "Aborted"),
        ("import os, time; time.sleep(1); os.kill(os.getpid(), 9)", "Killed"),
    ],
)
def test_a_crash_leaves_a_trace_that_never_says_fits(script, death, error):
    program = script(f"x = torch.empty(1 << 24, device='cuda')\n{death}")
    assert error in program.run(expect=3).stderr
    assert info(program.trace)["ending"] == "failed"
    result = simulate(program.trace)
    assert result["peak_allocated_bytes"] == 64 * MIB
    assert (result["verdict"], result["range_bytes"][1]) == ("close", None)
    assert "incomplete" in assumption_names(result)


def start_waiting_program(script):
    program = script(LOOP + "    if step == 1:\n        import time; time.sleep(600)")
    launcher = subprocess.Popen(
        [BIN / "trace", "run", "-o", program.trace, "--", PYTHON, program.path],
        stdout=subprocess.PIPE,
        start_new_session=True,
        # A test runner started in the background ignores Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        env={**os.environ, "TMPDIR": str(program.folder)},
    )
    assert [launcher.stdout.readline() for _ in range(2)][-1] == b"finished 1\n"
    return program, launcher


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_a_trace(script, number):
    program, launcher = start_waiting_program(script)
    launcher.send_signal(number)
    assert launcher.wait(60) == 3
    assert (info(program.trace)["steps"], info(program.trace)["ending"]) == (2, "interrupted")
    assert set(program.folder.glob("*.vtrace*")) == {program.trace}


def test_even_killing_the_launcher_leaves_the_steps_so_far(script):
    program, launcher = start_waiting_program(script)
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.wait()
    partial = max(program.folder.glob("out.vtrace.partial-*"), key=lambda one: one.stat().st_size)
    assert (info(partial)["steps"], info(partial)["ending"]) == (2, "unknown")


def test_an_endless_program_is_stopped_while_its_trace_still_opens(script):
    program = script("""
        import time
        x = torch.ones(1, device="cuda")
        Verbose = type("N" * (1 << 20), (nn.Identity,), {})
        while True:
            Verbose()(x)
            time.sleep(0.01)
    """)
    assert "limit of a trace's size" in program.run(expect=3).stderr
    assert info(program.trace)["ending"] == "size-limit"


def test_enforce_runs_out_and_otherwise_nothing_does(script):
    program = script("x = torch.empty(20 << 30, dtype=torch.uint8, device='cuda')  # large")
    assert "Tried to allocate 20.00 GiB" in program.run("--gpu", "t4", "--enforce", expect=3).stderr
    assert info(program.trace)["ending"] == "out-of-memory"
    assert simulate(program.trace)["oom"]["source"] == program.line_of("# large")
    program.run("--gpu", "t4")
    assert simulate(program.trace)["verdict"] == "oom"


def test_of_several_processes_the_one_that_trains_is_kept(script):
    program = script(LOOP)
    check = "import torch; torch.empty(1 << 28, device='cuda')"
    line = f'{PYTHON} -c "{check}" && {PYTHON} {program.path}'
    run("trace", "run", "-o", program.trace, "--", "sh", "-c", line)
    assert info(program.trace)["steps"] == 3
    assert "other-processes" in assumption_names(simulate(program.trace))


def test_data_loader_workers_run(script):
    program = script("""
        data = torch.utils.data.TensorDataset(torch.arange(12))
        loader = torch.utils.data.DataLoader(data, 4, num_workers=2, pin_memory=True)
        torch.cuda.init()
        print([batch.cuda().sum().item() for (batch,) in loader])
    """)
    assert program.run().stdout == "[6, 22, 38]\n"
    assert info(program.trace)["ending"] == "program-ended"


def test_an_earlier_trace_is_not_overwritten(script):
    program = script("torch.ones(2, device='cuda')")
    program.run()
    first = program.trace.read_bytes()
    assert "out.vtrace.1" in program.run("--gpu", "t4").stderr
    assert (program.folder / "out.vtrace.1").read_bytes() == first


def test_the_users_own_preloads_and_sitecustomize_stay(script, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("MARK = 'mine'")
    program = script("""
        import sitecustomize
        torch.ones(1, device="cuda")
        print(sitecustomize.MARK, "libzstd" in __import__("os").environ["LD_PRELOAD"])
    """)
    env = {"PYTHONPATH": str(tmp_path / "own"), "LD_PRELOAD": "libzstd.so.1"}
    assert program.run(env=env).stdout == "mine True\n"


@pytest.mark.parametrize("path", ["own", "own:$PYTHONPATH"])
def test_a_command_that_sets_its_python_path_is_traced(script, tmp_path, path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("MARK = 'mine'")
    program = script("""
        import os, sitecustomize
        torch.ones(1, device="cuda")
        print(sitecustomize.MARK, os.environ["PYTHONPATH"].split(":")[2:])
    """)
    command = ["sh", "-c", f'PYTHONPATH={path} "$0" train.py', PYTHON]
    flags = ["-o", program.trace, "--allow-uploads"]
    result = run("trace", "run", *flags, "--", *command, cwd=tmp_path, env={"PYTHONPATH": ""})
    assert result.stdout == "mine ['own']\n"
    assert info(program.trace)["ending"] == "program-ended"


def test_paths_with_spaces_and_accents(tmp_path):
    folder = tmp_path / "modèles d'été: 1"
    folder.mkdir()
    # The installation too, since LD_PRELOAD cannot name such a path.
    prefix = folder / "où il est"
    subprocess.run(["cmake", "--install", BIN.parents[1] / "build", "--prefix", prefix], check=True)
    program = Script(folder, "x = torch.empty(1 << 32, device='cuda')  # large")
    command = ["run", "-o", "ça va.vtrace", "--", PYTHON, program.path]
    run(prefix / "bin/trace", *command, cwd=folder, env={"TMPDIR": str(folder)})
    result = simulate("--gpu", "t4", "--verify", cwd=folder)
    assert result["oom"]["source"] == program.line_of("# large")
    assert result["verified"]["fits"] is False


@pytest.mark.parametrize(
    ("version", "cuda", "cause"),
    [
        ("2.16.0+cpu", None, "CPU-only"),
        ("2.5.1", "12.4", "too old"),
        ("2.7.0", "11.8", "CUDA 11.8"),
    ],
)
def test_an_unsupported_pytorch_is_refused_and_doctor_says_why(tmp_path, version, cuda, cause):
    # What the check reads of such a build: PyPI has no CPU build for this platform to install.
    package = tmp_path / "torch"
    package.mkdir()
    (package / "version.py").write_text(f"cuda = {cuda!r}")
    (package / "__init__.py").write_text(f"from . import version\n__version__ = '{version}'")
    command = ["run", "--", PYTHON, "-c", "import torch"]
    assert cause in refusal("trace", *command, cwd=tmp_path)
    assert list(tmp_path.glob("*.vtrace*")) == []
    assert cause in run("vramcast", "doctor", env={"PYTHONPATH": str(tmp_path)}, expect=1).stdout


def test_doctor(tmp_path):
    answer = json.loads(run("vramcast", "doctor", "--json").stdout)
    assert answer["ready"]
    names = [check["name"] for check in answer["checks"]]
    assert names == ["python", "pytorch", "cudnn", "compiler", "gpu", "tracing"]
    env = {"CXX": "no-such-c++", "VRAMCAST_CACHE": str(tmp_path)}
    assert "apt install g++" in run("vramcast", "doctor", env=env, expect=1).stdout
    assert "--python" in run("vramcast", "doctor", "--python", tmp_path / "none", expect=1).stdout


@pytest.mark.parametrize(
    ("compiler", "cause"), [("no-such-c++", "not there"), ("false", "could not")]
)
def test_no_compiler_for_the_probe(tmp_path, compiler, cause):
    env = {"CXX": compiler, "VRAMCAST_CACHE": str(tmp_path)}
    message = refusal("trace", "run", "yolov3", "--bs", 2, cwd=tmp_path, env=env)
    assert "compiler" in message
    assert cause in message
