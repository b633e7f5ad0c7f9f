"""`trace`, `simulate`, `advise` and `search`, which run the program. See docs/python.md."""

from __future__ import annotations

import inspect
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vramcast import call
from vramcast.flags import AdviseFlags, SearchFlags, SimulateFlags, TraceFlags, as_words
from vramcast.installation import program
from vramcast.keywords import File, QuestionOptions
from vramcast.results import (
    Advice,
    Choice,
    Option,
    Outcome,
    OutOfMemory,
    Prediction,
    Search,
    Trace,
    Verified,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

_PREFIX = "vramcast: "
_ANSWERED, _BAD_INPUT = (0, 1), 2


class InputError(ValueError):
    """The program refused a flag or a file."""


class ProgramError(RuntimeError):
    """The traced program failed. `trace` is what was recorded until then, if that was kept."""

    def __init__(self, message: str, trace: Trace | None = None) -> None:
        super().__init__(message)
        self.trace = trace


def _read_trace(answer: Mapping[str, Any], path: File) -> Trace:
    return Trace.read(answer, path=Path(path).absolute(), _question=[os.path.abspath(path)])


def _ask(*words: str, shows_output: bool = False) -> tuple[Any, str | None]:
    """The JSON answer, and then what went wrong with the traced program, if anything did."""
    said = []
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            [program(), *words], stdout=output, stderr=subprocess.PIPE, errors="replace"
        ) as process:
            for line in process.stderr or ():
                if line.startswith(_PREFIX):
                    said.append(line.removeprefix(_PREFIX).rstrip())
                if shows_output:
                    sys.stderr.write(line)
        output.seek(0)
        text = output.read()
    if process.returncode == _BAD_INPUT:
        raise InputError(said[-1] if said else "vramcast refused its input")
    if process.returncode in _ANSWERED:
        return json.loads(text), None
    failure = "\n".join(said) or f"vramcast ended with code {process.returncode}"
    if process.returncode < 0 or not text:
        raise ProgramError(failure)
    return json.loads(text), failure


def _question(command: str, trace: File, flags: Mapping[str, object]) -> Any:
    answer, failure = _ask(command, os.path.abspath(trace), "--json", *as_words(flags))
    if failure:
        raise ProgramError(failure)
    return answer


def _for_report(trace: File, flags: Mapping[str, object]) -> list[str]:
    """A report only replays, so it could contradict an answer that came from a run."""
    if flags.get("retrace") or flags.get("verify") or flags.get("scale"):
        return []
    shared = {*QuestionOptions.__annotations__, "catalogue"}
    return [os.path.abspath(trace), *as_words({k: v for k, v in flags.items() if k in shared})]


def _verified(result: Mapping[str, Any]) -> Verified | None:
    return Verified.read(result["verified"]) if result["verified"] else None


def _calling(
    function: Callable[..., object],
    arguments: Mapping[str, object],
    *,
    takes_batch: bool,
    placeholders: Sequence[str] = (),
) -> list[str]:
    if "VRAMCAST_RUN" in os.environ:
        raise InputError(
            'a traced program called vramcast; put that under `if __name__ == "__main__":`'
        )
    try:
        return call.command_for(function, arguments, takes_batch=takes_batch, named=placeholders)
    except ValueError as error:
        raise InputError(str(error)) from None


def trace(
    function: Callable[..., object],
    arguments: Mapping[str, object] | None = None,
    *,
    output: File | None = None,
    **flags: Unpack[TraceFlags],
) -> Trace:
    """Records `function(bs, **arguments)`, or without `bs`, `function(**arguments)`.

    The virtual device must be there before PyTorch is, so the call is made in a new interpreter.
    """
    batch = flags.get("bs")
    command = _calling(function, arguments or {}, takes_batch=batch is not None)
    path = output or f"{function.__name__}{f'-bs{batch}' if batch else ''}.vtrace"
    words = as_words({**flags, "output": os.path.abspath(path), "json": True})
    answer, failure = _ask("trace", "run", *words, "--", *command, shows_output=True)
    if failure:
        raise ProgramError(failure, _read_trace(answer, path))
    return _read_trace(answer, path)


def simulate(trace: File, **flags: Unpack[SimulateFlags]) -> Prediction:
    """Replays a trace, a snapshot or a profile in one configuration."""
    results = _question("simulate", trace, flags)["results"]
    if len(results) != 1:
        raise InputError("simulate() takes one card, capacity and batch size; call it for each")
    (result,) = results
    oom = OutOfMemory.read(result["oom"]) if result["oom"] else None
    return Prediction.read(
        result, oom=oom, verified=_verified(result), _question=_for_report(trace, flags)
    )


def advise(trace: File, **flags: Unpack[AdviseFlags]) -> Advice:
    """Finds changes that make a job fit. With `plan`, it writes a file for `apply`."""
    answer = _question("advise", trace, flags)
    return Advice.read(
        answer,
        now=Outcome.read(answer["now"]),
        options=[Option.read(one, verified=_verified(one)) for one in answer["options"]],
        plan_file=Path(answer["plan_file"]).absolute() if answer["plan_file"] else None,
        _question=_for_report(trace, flags),
    )


def search(
    target: str | Sequence[str] | Callable[..., object],
    arguments: Mapping[str, object] | None = None,
    **flags: Unpack[SearchFlags],
) -> Search:
    """Searches a built-in workload by its name, a command by its words, or a function.

    A function is called as by `trace`, with a keyword for each of its parameters that `scale` or
    `over` names.
    """
    if isinstance(target, str):
        words = [target]
    elif callable(target):
        scales = flags.get("scale", ())
        scales = scales.split(",") if isinstance(scales, str) else scales
        names = [*flags.get("over", {}), *(one.partition("=")[0].strip() for one in scales)]
        own = [one for one in names if one != "bs" and one in inspect.signature(target).parameters]
        has_batch = flags.get("max") == "bs" or bool({"bs", "global_batch"} & {*flags, *names})
        words = ["--", *_calling(target, arguments or {}, takes_batch=has_batch, placeholders=own)]
    else:
        words = ["--", *map(os.fspath, target)]
    answer, _ = _ask("search", "--json", *as_words(flags), *words, shows_output=True)
    return Search.read(answer, options=[Choice.read(one) for one in answer["options"]])
