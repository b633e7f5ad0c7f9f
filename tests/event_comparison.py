"""Compares two outputs of `trace events`, as of one program on a real and on a virtual GPU."""

import itertools
import re
import subprocess
import tempfile
from pathlib import Path

# What the program and PyTorch decide. The rest is up to the driver and NVIDIA's libraries, whose
# kernels and waits the virtual device does not have.
PROGRAM_EVENTS = {
    "allocate", "free", "failed-allocation", "stream-use", "empty-cache", "pool", "capture",
    "operator", "operator-end", "module", "module-end", "role", "phase", "step-end",
    "saved", "saved-released", "unheld", "convolution",
}  # fmt: skip


def with_frees_sorted(lines):
    """Autocast's cache is a hash table of host addresses, so no two runs empty it in one order."""
    runs = itertools.groupby(lines, lambda line: line.startswith("free "))
    return [line for frees, run in runs for line in (sorted(run) if frees else run)]


def split_events(text, steps):
    """The program's events without the convolutions' workspaces, and the sizes of those."""
    lines, workspaces, to_free = [], [], None
    for line in text.splitlines():
        if line.partition(" ")[0] not in PROGRAM_EVENTS:
            continue
        if found := re.fullmatch(r"(convolution .*) workspace=(\d+) plans=.*", line):
            line, size = found[1], int(found[2])
            workspaces.append(size)
            if lines[-1].startswith(f"allocate {size} "):
                lines.pop()
                to_free = f"free {size}"
        elif line == to_free:
            to_free = None
            continue
        lines.append(line)
        if line == f"step-end {steps}":
            break
    return with_frees_sorted(lines), workspaces


def differing_lines(first, second):
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in (("a", first), ("b", second)):
            Path(folder, name).write_text("\n".join(lines) + "\n")
        output = subprocess.run(["diff", "a", "b"], cwd=folder, capture_output=True, text=True)
    return [line for line in output.stdout.splitlines() if line.startswith(("<", ">"))]


def compare_events(real_text, virtual_text, steps=3):
    real, real_workspaces = split_events(real_text, steps)
    virtual, virtual_workspaces = split_events(virtual_text, steps)
    differing = differing_lines(real, virtual)
    return {
        "events": len(real),
        "differing_events": len(differing),
        "first_differences": [line[:200] for line in differing[:12]],
        "convolutions": len(real_workspaces),
        "same_workspaces": sum(map(int.__eq__, real_workspaces, virtual_workspaces)),
    }
