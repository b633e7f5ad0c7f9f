"""Folders of a user's files, and commands that are run over them with no use of CUDA."""

import os
import textwrap

from harness import PYTHON, run


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"precious {name}")


def everything_in(folder):
    """Each file, link and folder but traces, with all that a change to it would show in."""
    found = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        if ".vtrace" not in path.name:
            marks = (status.st_mode, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
            found[path.relative_to(folder).as_posix()] = (content, *marks)
    return found


def run_in_layer(folder, command, *flags, **options):
    """`command` is a list of words, or Python's source. It must succeed."""
    if isinstance(command, str):
        command = [PYTHON, "-c", "import json, os, shutil\n" + textwrap.dedent(command)]
    result = run("trace", "run", *flags, "--", *command, cwd=folder, expect=(2, 3), **options)
    assert "nothing to trace" in result.stderr, result.stderr
    return result
