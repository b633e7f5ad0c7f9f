"""Reads long_tests.toml."""

from pathlib import Path

import tomllib

LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def is_listed(function, how):
    """The function is named as in "cli/test_help.py::test_every_command"."""
    file, _, name = function.partition("::")
    names = LISTED[how].get(file, ())
    return names == "all" or name in names
