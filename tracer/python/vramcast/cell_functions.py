"""Takes a function of a notebook to a new interpreter, with all of the notebook that it uses."""

from __future__ import annotations

import hashlib
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

from vramcast import cells, session_state

SUFFIX = ".vcall"


def _sources() -> dict[str, tuple[str, str]]:
    """By the name under which IPython compiled it: each cell's text and label."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    numbers = getattr(getattr(shell, "compile", None), "_filename_map", {})
    return {
        name: ("".join(linecache.getlines(name)), f"In[{number}]")
        for name, number in numbers.items()
    }


def save(function: Callable[..., object]) -> Path:
    """In the current folder, under a name of its content. Raises ValueError with the cause."""
    try:
        import cloudpickle
    except ImportError:
        raise ValueError(
            f"{function.__name__} is in no file, so it has to be pickled: `pip install cloudpickle`"
        ) from None

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> object:
            """Its own way loses the name of the cell."""
            if isinstance(value, CodeType):
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    pickled = io.BytesIO()
    try:
        Pickler(pickled).dump((session_state.module_data(), session_state.pytorch_settings()))
        Pickler(pickled).dump(function)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{function.__name__} uses a variable that cannot be pickled ({error}); make that "
            "inside the function, and use no `%` command there"
        ) from None
    content = pickle.dumps(_sources()) + pickled.getvalue()
    path = Path(f"{function.__name__}-{hashlib.sha256(content).hexdigest()[:12]}{SUFFIX}")
    path.write_bytes(content)
    return path.absolute()


def load(path: str) -> Any:
    """The function that was saved there."""
    with open(path, "rb") as file:
        sources = pickle.load(file)
        for name, (text, label) in sources.items():
            cells.add(name, text, label)
        modules, settings = pickle.load(file)
        for name, data in modules.items():
            session_state.restore_module_data(name, data)
        if settings:
            session_state.restore_pytorch_settings(settings)
        function = pickle.load(file)
    # The notebook's machine may have no GPU, and this one has.
    variables = function.__globals__
    for name, text in dict(
        session_state.device_choices([one for one, _ in sources.values()])
    ).items():
        if name in variables:
            variables[name] = eval(text, {"torch": sys.modules["torch"], **variables})
    return function
