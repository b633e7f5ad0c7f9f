"""DeepSpeed's own Adam, on the virtual device.

DeepSpeed compiles it on first use, which takes a minute and CUDA's toolkit, and the one for the CPU
would write all of its state. Neither allocates, so PyTorch's operators update the same tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from vramcast import launcher
from vramcast.libraries import notes
from vramcast.libraries.wrapping import around


@torch.no_grad()
def _update(gradients: list[Tensor], *updated: list[Tensor]) -> None:
    for tensors in updated:
        torch._foreach_add_(tensors, gradients, alpha=1e-6)


def _update_on_gpu(_chunk: int, _flag: Tensor, lists: list[list[Tensor]], *_rest: Any) -> None:
    _update(*lists)


def _update_on_host(*arguments: Any) -> None:
    parameter, gradient, *state = (one for one in arguments if isinstance(one, Tensor))
    _update([gradient], *([one] for one in (parameter, *state)))


def _do_nothing(*_arguments: Any) -> None:
    pass


_OPS = {
    "fused_adam": SimpleNamespace(multi_tensor_adam=_update_on_gpu),
    "cpu_adam": SimpleNamespace(
        adam_copy_supported=bool,  # which gives False
        adam_grad_scale_supported=bool,
        create_adam=_do_nothing,
        destroy_adam=_do_nothing,
        adam_update=_update_on_host,
    ),
}


def stand_in_for_builds(library: Any) -> None:
    """Other ops are built as ever."""

    @around(library.OpBuilder, "load")
    def load(plain: Callable[..., Any], builder: Any, *args: Any, **named: Any) -> Any:
        if builder.name not in _OPS or not launcher.makes_up_values():
            return plain(builder, *args, **named)
        notes.stand_in(f"DeepSpeed's {builder.name} was not compiled; PyTorch's operators stood in")
        return _OPS[builder.name]

    @around(library, "installed_cuda_version")
    def toolkit_version(plain: Callable[..., Any], *args: Any, **named: Any) -> Any:
        """DeepSpeed cannot be imported beside a GPU unless there is a toolkit."""
        try:
            return plain(*args, **named)
        except (library.MissingCUDAException, FileNotFoundError):
            if not launcher.is_virtual():
                raise
            return tuple(map(int, str(torch.version.cuda).split(".")[:2]))
