"""What a notebook has changed outside its own variables, and how a new interpreter gets it too."""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from vramcast.import_hooks import after_import
from vramcast.source_files import is_installed

_PLAIN = (bool, int, float, str, bytes, tuple, list, dict, set, type(None), os.PathLike)
# Of `torch`: what reads each setting, and what makes it.
_SETTINGS = (
    ("get_default_dtype", "set_default_dtype"),
    ("is_grad_enabled", "set_grad_enabled"),
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
    ("_C._get_cudnn_enabled", "_C._set_cudnn_enabled"),
    ("_C._get_cudnn_benchmark", "_C._set_cudnn_benchmark"),
    ("_C._get_cudnn_deterministic", "_C._set_cudnn_deterministic"),
    *(
        (f"backends.cuda.{one}_sdp_enabled", f"backends.cuda.enable_{one}_sdp")
        for one in ("flash", "mem_efficient", "cudnn", "math")
    ),
)

Path = tuple[str, ...]


def _at(owner: object, path: Path) -> Any:
    return functools.reduce(getattr, path, owner)


def _data_in(owner: object, module: str, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Also within the module's own classes, and within objects such as a configuration."""
    for name, value in [*vars(owner).items()]:
        if name.startswith("_"):
            continue
        home = getattr(value if isinstance(value, type) else type(value), "__module__", "")
        if isinstance(value, _PLAIN):
            yield (*path, name), value
        elif home in (module, "argparse", "types") and hasattr(value, "__dict__") and len(path) < 3:
            yield from _data_in(value, module, (*path, name))


def module_data() -> dict[str, dict[Path, object]]:
    """That of each module of the user's own."""
    files = {
        name: vars(one).get("__file__")
        for name, one in [*sys.modules.items()]
        if isinstance(one, ModuleType)
    }
    own = (
        name
        for name, file in files.items()
        if file and os.path.isfile(file) and not is_installed(file)
    )
    return {name: dict(_data_in(sys.modules[name], name)) for name in own}


def restore_module_data(module: str, data: dict[Path, object]) -> None:
    """Once the program imports it. What depends on whether there is a GPU stays as it is there."""

    def restore(loaded: ModuleType) -> None:
        with open(str(loaded.__file__), "rb") as file:
            of_device = dict(device_choices([file.read()]))
        for path, value in data.items():
            with contextlib.suppress(AttributeError):  # it is frozen, and so has not changed
                if path[-1] not in of_device:
                    setattr(_at(loaded, path[:-1]), path[-1], value)

    after_import(module, restore)


def pytorch_settings() -> dict[str, object]:
    """By what makes each. PyTorch refuses to tell one that was made by a newer function."""
    found = {}
    for reader, maker in _SETTINGS if "torch" in sys.modules else ():
        with contextlib.suppress(RuntimeError):
            found[maker] = _at(sys.modules["torch"], (*reader.split("."),))()
    return found


def restore_pytorch_settings(settings: dict[str, object]) -> None:
    """Only those that differ."""
    import torch

    for maker, _ in settings.items() - pytorch_settings().items():
        _at(torch, (*maker.split("."),))(settings[maker])


def device_choices(sources: list[Any]) -> Iterator[tuple[str, str]]:
    """Each `name = ...` that asks whether there is a GPU: the name, and the expression."""
    for source in sources:
        with contextlib.suppress(SyntaxError):
            for one in ast.walk(ast.parse(source)):
                if isinstance(one, ast.Assign | ast.AnnAssign) and one.value is not None:
                    target = one.targets[0] if isinstance(one, ast.Assign) else one.target
                    text = ast.unparse(one.value)
                    if isinstance(target, ast.Name) and "cuda.is_available()" in text:
                        yield target.id, text
