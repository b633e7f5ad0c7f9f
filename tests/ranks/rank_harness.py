"""Traces the programs of this folder as distributed jobs."""

from harness import PYTHON, ROOT, trace_command

PROGRAMS = ROOT / "tests/ranks/programs"


def job(folder, flags, command, python=PYTHON, **options):
    """With `trace run`'s own defaults."""
    program, *words = command.split()
    return trace_command(folder, flags, python, PROGRAMS / program, *words, whole=True, **options)


def kind_of(result, rank):
    (kind,) = (one for one in result["ranks"] if rank in one["ranks"])
    return kind


def doubt(result, name):
    return next(one for one in result["doubts"] if one["id"] == name)
