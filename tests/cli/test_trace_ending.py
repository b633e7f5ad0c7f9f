"""What `trace run` shows while it runs, and when it ends."""

import os
import pty
import re
import subprocess
import termios

from harness import BIN, PYTHON, environment, run, simulate
from terminal_running import read_to_end

LOOP = """
    model = nn.Sequential(*(nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(16)))
    optimizer = torch.optim.SGD(model.cuda().parameters())
    for step in range(3):
        optimizer.zero_grad()
        batch = torch.empty(65536, 512, device="cuda")
        # EDIT
        model(batch).sum().backward()  # large
        optimizer.step()
"""


def traced(program, *flags, **options):
    words = ("run", "--once", "-o", program.trace, *flags, program.path.name)
    return run("trace", *words, cwd=program.folder, **options)


def test_it_ends_with_the_verdict_of_simulate_and_leaves_standard_output_alone(script):
    program = script(LOOP)
    done = traced(program, "--gpu", "t4")
    assert done.stdout == ""
    assert done.stderr.splitlines()[-1] in run("simulate", program.trace).stdout.splitlines()
    assert done.stderr.splitlines()[-1].startswith("fits: batch 65536 on Tesla T4")


def test_out_of_memory_comes_with_its_line_and_remedies(script):
    program = script(LOOP)
    said = traced(program, "--memory", "3GiB").stderr
    assert "\noom: " in said
    line = os.path.basename(program.line_of("# large"))
    assert f", at {line}\n    | model(batch).sum().backward()  # large\n" in said
    assert re.search(r"These fit:\n  1\. .*(recompute|offload)", said)
    assert simulate(program.trace)["oom"]["source"] == program.line_of("# large")


def test_a_guess_is_printed_only_if_it_could_change_the_verdict(script):
    bounded = script(LOOP.replace("# EDIT", "batch[:8][model(batch[:8]) > 0]"))
    assert "guessed" not in traced(bounded).stderr
    assert "guess" in run("trace", "info", bounded.trace).stdout
    edit = "batch[:8].repeat_interleave(model(batch[:8]).argmax(1), 0)"
    assert "guessed a value at" in traced(script(LOOP.replace("# EDIT", edit))).stderr


def on_a_terminal(program):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [BIN / "trace", "run", "--once", "--steps", "3", "-o", program.trace]
    env = environment({"TERM": "xterm"})
    with subprocess.Popen([*command, "--", PYTHON, program.path], stderr=theirs, env=env):
        os.close(theirs)
        return read_to_end(ours).decode()


def test_progress_has_the_last_row_of_a_terminal_and_gives_it_back(script):
    program = script(LOOP.replace("# EDIT", "import time; time.sleep(0.5)"))
    assert "\x1b" not in traced(program).stderr
    rows = re.findall(r"\x1b\[1;(\d+)r\x1b\[24;1H\x1b\[2K(.*?)\x1b8", on_a_terminal(program))
    assert rows[-1] == ("24", "")
    assert {scrolling for scrolling, _ in rows[:-1]} == {"23"}
    peak = simulate(program.trace)["peak_allocated_bytes"] / 2**30
    expected = f"vramcast: training, step 2 of 3, {peak:.2f} GiB allocated at the peak, about "
    assert any(text.startswith(expected) for _, text in rows), rows


def test_nvidia_smi_names_the_virtual_card_where_the_machine_has_a_real_one(script, tmp_path):
    (real := tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexit 255\n")
    real.chmod(0o755)
    program = script("""
        import subprocess
        torch.ones(1, device="cuda")
        query = ["--query-gpu=name,clocks.max.sm,memory.free", "--format=csv,noheader,nounits"]
        subprocess.run(["nvidia-smi", "-i", "0", *query], check=True)
        print(torch.cuda.get_device_properties(0).clock_rate // 1000)
    """)
    done = traced(program, "--gpu", "t4", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    told, clock = done.stdout.splitlines()
    assert told == f"Tesla T4, {clock}, [N/A]"
