"""Runs a command with a terminal for its output."""

import contextlib
import os
import pty
import subprocess
import termios

from harness import BIN


def read_to_end(terminal):
    output = b""
    with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
        while chunk := os.read(terminal, 1 << 16):
            output += chunk
    os.close(terminal)
    return output


def in_terminal(command, *arguments, columns=80, expect=(0, 1), **settings):
    """What it wrote to standard output. The settings are environment variables."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    env = {**os.environ, "TERM": "xterm", "LC_ALL": "C.UTF-8", "NO_COLOR": "", **settings}
    words = [BIN / command, *map(str, arguments)]
    with subprocess.Popen(words, stdout=theirs, stderr=subprocess.PIPE, env=env) as process:
        os.close(theirs)
        output = read_to_end(ours)
        assert process.wait() in expect, process.stderr.read()
    return output.decode().replace("\r\n", "\n")
