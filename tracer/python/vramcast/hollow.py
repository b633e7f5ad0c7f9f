"""Python's part in keeping the host's weights hollow. tracer/probe/hollow_operators.h has the idea.

Code that takes a tensor's address would save zeros. So with --keep, only what is made up
anyway is hollow.
"""

from __future__ import annotations

import functools
import math
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from vramcast import launcher
from vramcast.import_hooks import after_import
from vramcast.libraries import notes
from vramcast.libraries.wrapping import around
from vramcast.source_files import calling_line

if TYPE_CHECKING:
    from vramcast.probe_api import Probe

_probe: Probe | None = None
_SAVE = torch.save.__code__
_MODULE_CALL = nn.Module._call_impl.__code__


def _may_put_off() -> bool:
    return launcher.makes_up_values() and not launcher.kept_paths()


def _builds_module(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_filename == nn.init.__file__:
        return True
    return (
        code.co_argcount > 0
        and ("init" in code.co_name or code.co_name == "reset_parameters")
        and isinstance(frame.f_locals.get(code.co_varnames[0]), nn.Module)
    )


def _is_building() -> bool:
    stack = traceback.walk_stack(sys._getframe())
    return _may_put_off() and any(_builds_module(frame) for frame, _ in stack)


def _is_in_module_call() -> bool:
    return any(frame.f_code is _MODULE_CALL for frame, _ in traceback.walk_stack(sys._getframe()))


def _prepare_saving(probe: Probe, tensor: Tensor, destination: object) -> None:
    if not probe.prepare_saving(tensor) or not isinstance(destination, (str, os.PathLike)):
        return
    path = Path(destination).resolve()
    if any(map(path.is_relative_to, launcher.kept_paths())):
        launcher.refuse(
            f"the program saves weights that were made up to {path}, which --keep would make real; "
            "download that model first"
        )


def _cover_saves(probe: Probe) -> None:
    @around(Tensor, "__reduce_ex__")
    def reduce(plain: Callable[..., Any], tensor: Tensor, protocol: int) -> Any:
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        saving = next((one for one in callers if one.f_code is _SAVE), None)
        _prepare_saving(probe, tensor, saving and saving.f_locals.get("f"))
        return plain(tensor, protocol)

    def cover_safetensors(library: Any) -> None:
        for name in ("_flatten", "_flatten_as_ptr"):

            @around(library, name)
            def flatten(plain: Callable[..., Any], tensors: Any, *rest: Any) -> Any:
                destination = sys._getframe(2).f_locals.get("filename")
                for one in tensors.values() if isinstance(tensors, dict) else ():
                    if isinstance(one, Tensor):
                        _prepare_saving(probe, one, destination)
                return plain(tensors, *rest)

    after_import("safetensors.torch", cover_safetensors)


def _on_first_hollow(probe: Probe) -> None:
    if not launcher.kept_paths():
        # Summing a large checkpoint would read all its pages, and PyTorch never checks the sum.
        torch.serialization.set_crc32_options(False)

    _cover_saves(probe)

    def reading(plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(plain)
        def read(tensor: Tensor, /, *args: Any, **keywords: Any) -> Any:
            if not torch.compiler.is_compiling():
                probe.read_on_host(tensor)
            return plain(tensor, *args, **keywords)

        return read

    for name in ("numpy", "tolist", "__dlpack__"):
        setattr(Tensor, name, reading(getattr(Tensor, name)))


def _draw_truncated_unread(probe: Probe) -> None:
    """PyTorch draws again until all values are in range, which means looking at them."""
    plain = nn.init._no_grad_trunc_normal_

    @functools.wraps(plain)
    def draw(tensor: Tensor, mean: float, std: float, a: float, b: float, **named: Any) -> Tensor:
        if torch.compiler.is_compiling() or not probe.would_stay_hollow(tensor):
            return plain(tensor, mean, std, a, b, **named)
        scale = std * math.sqrt(2)
        with torch.no_grad():
            tensor.uniform_(math.erf((a - mean) / scale), math.erf((b - mean) / scale), **named)
            return tensor.erfinv_().mul_(scale).add_(mean).clamp_(a, b)

    nn.init._no_grad_trunc_normal_ = draw  # type: ignore[assignment]


def install(probe: Probe) -> None:
    """On the virtual device, before the program runs."""
    global _probe
    _probe = probe
    probe.put_off_weights(
        _is_building,
        _is_in_module_call,
        lambda: _on_first_hollow(probe),
        lambda: notes.made_up_read(calling_line()),
    )
    _draw_truncated_unread(probe)


def declare_absent(tensor: Tensor) -> Tensor:
    """Of a checkpoint that is not here. Its values are unknown from now on."""
    if _probe is not None and launcher.makes_up_values():
        _probe.declare_loaded(tensor, None)
    return tensor


def declare_mapped(tensor: Tensor, reread: Callable[[], Tensor]) -> Tensor:
    """Of a checkpoint that is. A cast of it then reads nothing, until that is read itself."""
    if _probe is not None and _may_put_off():
        _probe.declare_loaded(tensor, reread)
    return tensor
