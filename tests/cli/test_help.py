"""--version, --help, and completion in the shells themselves."""

import os
import pty
import select
import subprocess

import pytest
import tomllib

from harness import ACTIVATED, ROOT, answer, refusal, run

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
ENVIRONMENT = {**ACTIVATED, "TERM": "dumb"}


def offered(*words):
    lines = run("vramcast", "completion", "--", *words).stdout.splitlines()
    return [line.split("\t")[0] for line in lines]


def help_pages(*command):
    """Of a command and all below it, as their own pages list them."""
    page = run("vramcast", *command, "--help").stdout
    yield command, page
    for line in page.partition("Subcommands:\n")[2].partition("\n\n")[0].splitlines():
        if not line.startswith("   "):
            yield from help_pages(*command, line.split()[0])


@pytest.mark.parametrize("program", ["vramcast", "trace", "simulate"])
def test_the_version_is_the_packages(program):
    assert run(program, "--version").stdout == f"vramcast {VERSION}\n"


def test_every_help_has_an_example_of_its_own_command():
    pages = dict(help_pages())
    assert {("trace", "run"), ("simulate",), ("explain",), ("completion",)} <= set(pages)
    for command, page in pages.items():
        assert " ".join(command or ["vramcast"]) in page.partition("Examples:\n")[2], command


def test_every_flag_in_a_help_is_offered():
    for command, page in help_pages():
        firsts = (line.split()[0] for line in page.splitlines() if line.startswith("  -"))
        listed = {word.split(",")[-1] for word in firsts}
        assert set(offered("vramcast", *command, "--")) == listed


def test_cards_are_offered_with_the_users_own(tmp_path, monkeypatch):
    cards = tmp_path / "gpus.toml"
    cards.write_text('[[gpu]]\nid = "lab-card"\nlike = "t4"\nname = "Lab"\n')
    monkeypatch.setenv("VRAMCAST_CATALOGUE", str(cards))
    known = {one["gpu"] for one in answer("gpus")["gpus"]}
    assert "lab-card" in known
    assert known | {"all"} <= set(offered("simulate", "--gpu", ""))
    assert "all" not in offered("trace", "run", "--gpu", "")


def test_the_traced_commands_words_are_left_to_the_shell():
    assert offered("trace", "run", "--", "python", "--g") == []


def test_an_unknown_shell_is_refused():
    assert "bash, zsh or fish" in refusal("vramcast", "completion", "tcsh")


def after_tab(shell, line, folder):
    """The line as an interactive shell completes it."""
    command, start = {
        "bash": (["bash", "--norc", "-i"], ""),
        "zsh": (["zsh", "-f", "-i"], "bindkey -e; autoload compinit; compinit -uD; "),
    }[shell]
    start += f"source <(vramcast completion {shell}); PS1=ready'>'; "
    start += 'note() { echo "$*" >line; exit; }\n'
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = {**os.environ, **ENVIRONMENT, "HOME": str(folder)}
    process = subprocess.Popen(
        command, cwd=folder, env=environment, start_new_session=True, **streams
    )
    try:
        os.write(ours, start.encode())
        shown = b""
        while b"ready>" not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)
        os.write(ours, f"{line}\t\x01note \n".encode())
        process.wait(60)
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    return (folder / "line").read_text().strip()


def fish_completes(line, folder):
    script = "vramcast completion fish | source; complete --do-complete $argv[1]"
    environment = {**os.environ, **ENVIRONMENT, "HOME": str(folder)}
    command = ["fish", "--no-config", "--command", script, line]
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return f"{line.rpartition(' ')[0]} {printed.split()[0]}"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize(
    ("line", "rest"),
    [
        ("vramcast expl", "ain"),
        ("trace run --enf", "orce"),
        ("simulate --gpu t4,2080t", "i"),
        ("simulate --amp=b", "f16"),
        ("vramcast trace info ste", "p.vtrace"),
    ],
)
def test_a_shell_completes(tmp_path, shell, line, rest):
    (tmp_path / "step.vtrace").touch()
    found = fish_completes(line, tmp_path) if shell == "fish" else after_tab(shell, line, tmp_path)
    assert found == line + rest
