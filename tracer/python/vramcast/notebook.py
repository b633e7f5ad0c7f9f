"""Runs a notebook's code cells in order, as one script: `python -m vramcast.notebook FILE`.

IPython's own commands are left out, since they install, download and plot. Those that only wrap
Python, and `%cd` and `%env`, are followed.
"""

from __future__ import annotations

import json
import os
import re
import sys
import types
from pathlib import Path

from vramcast import cells, launcher

_WRAPPERS = r"time|capture|prun"
_COMMAND = re.compile(r"(\s*)(?:[\w, ]+=\s*)?([!%?].*|.*\?)\s*")


def _python_for(command: str) -> str | None:
    name, _, rest = command.partition(" ")
    rest = rest.strip()
    if re.fullmatch(rf"%%({_WRAPPERS})", name):
        return "pass"
    if re.fullmatch(rf"%({_WRAPPERS})", name):
        return rest
    if name == "%cd":
        return f"__import__('os').chdir({os.path.expanduser(rest.strip(chr(34) + chr(39)))!r})"
    if name in ("%env", "%set_env") and (setting := re.fullmatch(r"(\w+)[= ]\s*(.*)", rest)):
        return f"__import__('os').environ[{setting[1]!r}] = {setting[2]!r}"
    if name == "%run":
        launcher.refuse(f"`{command}` needs IPython; import that file in the notebook")
    return None


def _compiled(text: str, filename: str, left_out: list[str]) -> types.CodeType:
    """Only a line that Python refuses is taken for a command, so a string is never changed."""
    lines = text.split("\n")
    while True:
        try:
            return compile("\n".join(lines), filename, "exec", dont_inherit=True)
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            if not (found := _COMMAND.fullmatch(lines[at])):
                raise
        python = _python_for(found[2])
        if python is None:
            left_out.append(found[2].split()[0])
            if found[2].startswith("%%"):
                return compile("", filename, "exec")
        kept = lines[at][: found.start(2)] if python else found[1]
        while lines[at].endswith("\\") and at + 1 < len(lines):
            lines[at], at = "", at + 1
        lines[at] = kept + (python or "pass")


def _code_cells(path: str) -> list[str]:
    try:
        listed = json.loads(Path(path).read_bytes())["cells"]
        return ["".join(one["source"]) for one in listed if one["cell_type"] == "code"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        launcher.refuse(f"{path} cannot be read as a Jupyter notebook: {error!r}")


def main() -> None:
    """In the notebook's folder, as Jupyter would."""
    path = os.path.abspath(sys.argv[1])
    codes, left_out = [], list[str]()
    for number, text in enumerate(_code_cells(path), 1):
        name = f"{path}:cell {number}"
        cells.add(name, text, name, path)
        codes.append(_compiled(text, name, left_out))
    if left_out:
        launcher.say(f"left out the notebook's {', '.join(dict.fromkeys(left_out))}")
    os.chdir(os.path.dirname(path))
    sys.path[0], sys.argv = os.getcwd(), sys.argv[1:]
    _runner, module = sys.modules["__main__"], types.ModuleType("__main__")
    sys.modules["__main__"] = module
    vars(module)["display"] = print
    for code in codes:
        exec(code, vars(module))


if __name__ == "__main__":
    main()
