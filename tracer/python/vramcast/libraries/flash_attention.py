"""FlashAttention for a program that asks for it where it is not installed.

PyTorch's own flash kernel is the same code, and allocates alike. The stand-in appears only where
the program would otherwise fail: one that can do without may well do without on the user's GPU too.
"""

from __future__ import annotations

import ast
import importlib.util
import linecache
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor

from vramcast import launcher
from vramcast.import_hooks import after_import
from vramcast.libraries import notes
from vramcast.libraries.wrapping import around
from vramcast.source_files import is_installed

_PARTS = ("flash_attn.flash_attn_interface", "flash_attn.bert_padding")
_PACKAGES = {"flash_attention_2": "flash_attn", "flash_attention_3": "flash_attn_interface"}


def _note() -> None:
    notes.stand_in("FlashAttention is not installed, so PyTorch's own flash kernel took its place")


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    s_aux: Tensor | None = None,
) -> Tensor:
    """The last four change the values, and no allocation of any size."""
    left, right = (None if side < 0 else side for side in window_size)
    width = q.shape[-1]
    if width % 8:
        q, k, v = (torch.nn.functional.pad(one, (0, -width % 8)) for one in (q, k, v))
    q, k, v = (one if one.stride(-1) == 1 else one.contiguous() for one in (q, k, v))
    result: Tensor = torch.ops.aten._flash_attention_forward(
        *(q, k, v, cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k)),
        *(dropout_p, causal, False),
        scale=softmax_scale or width**-0.5,
        window_size_left=left,
        window_size_right=right,
    )[0]
    return result[..., :width]


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *rest: Any, **named: Any) -> Tensor:
    """Of batch, position, head and feature."""
    return flash_attn_varlen_func(q, k, v, None, None, q.shape[1], k.shape[1], *rest, **named)


def flash_attn_qkvpacked_func(qkv: Tensor, *rest: Any, **named: Any) -> Tensor:
    """With the three stacked, before the heads."""
    return flash_attn_func(*qkv.unbind(-3), *rest, **named)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *rest: Any, **named: Any) -> Tensor:
    """With keys and values stacked."""
    return flash_attn_func(q, *kv.unbind(-3), *rest, **named)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *rest: Any, **named: Any
) -> Tensor:
    """Of sequences laid end to end."""
    q, k, v = qkv.unbind(-3)
    lengths = (cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    return flash_attn_varlen_func(q, k, v, *lengths, *rest, **named)


def index_first_axis(rows: Tensor, indices: Tensor) -> Tensor:
    """This and the next two are of flash_attn.bert_padding."""
    return rows.index_select(0, indices)


def unpad_input(states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """The tokens that the mask keeps, their places, where each sequence ends, and its length."""
    lengths = mask.sum(-1, dtype=torch.int32)
    places = mask.flatten().nonzero().flatten()
    ends = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return index_first_axis(states.flatten(0, 1), places), places, ends, int(lengths.max()), lengths


def pad_input(tokens: Tensor, places: Tensor, batch: int, length: int) -> Tensor:
    """The reverse."""
    rows = tokens.new_zeros(batch * length, *tokens.shape[1:])
    return rows.index_copy_(0, places, tokens).view(batch, length, *tokens.shape[1:])


def _is_guarded(frame: FrameType, line: int) -> bool:
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    for node in ast.walk(tree):
        catches = isinstance(node, ast.Try) and node.handlers
        suppresses = isinstance(node, ast.With) and "suppress" in ast.unparse(node.items[0])
        body: Any = getattr(node, "body", None)
        if (catches or suppresses) and body[0].lineno <= line <= body[-1].end_lineno:
            return True
    return False


class _LastResort:
    """An import finder, behind all others, for the program's own `import flash_attn`."""

    def find_spec(self, name: str, *_rest: object) -> ModuleSpec | None:
        if name in _PARTS and hasattr(sys.modules["flash_attn"], "_own"):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if name not in _PACKAGES.values() or not launcher.is_virtual():
            return None
        callers = list(traceback.walk_stack(sys._getframe(1)))
        names = [frame.f_code.co_filename for frame, _ in callers]
        importer = next(one for one in names if not one.startswith("<frozen importlib._bootstrap"))
        own = [pair for pair, one in zip(callers, names, strict=True) if not is_installed(one)]
        if is_installed(importer) or any(_is_guarded(*pair) for pair in own):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        functions = {name: one for name, one in globals().items() if name.startswith("flash_attn_")}
        functions |= {one.__name__: one for one in (index_first_axis, unpad_input, pad_input)}
        vars(module).update(functions, __version__="2.8.3", _own=True)
        _note()


def serve_imports() -> None:
    """Once PyTorch is imported."""
    sys.meta_path.append(_LastResort())
    after_import("torch.nn.attention", _serve_activation)


def _serve_activation(attention: Any) -> None:
    """PyTorch can be told to use FlashAttention 3 or 4 in place of its own kernel."""

    @around(attention, "activate_flash_attention_impl")
    def activate(plain: Callable[..., Any], *args: Any, **named: Any) -> None:
        try:
            plain(*args, **named)
        except ModuleNotFoundError:
            caller = sys._getframe(2)
            if _is_guarded(caller, caller.f_lineno):
                raise
            _note()


def _stands_in_for(implementation: str | None) -> bool:
    if implementation not in _PACKAGES or not launcher.is_virtual():
        return False
    package = _PACKAGES[implementation]
    return hasattr(sys.modules.get(package), "_own") or importlib.util.find_spec(package) is None


def serve_transformers(library: Any) -> None:
    """For attn_implementation. Transformers still pads and unpads as it would."""
    flash: Any = sys.modules["transformers.modeling_flash_attention_utils"]

    @around(library.PreTrainedModel, "_check_and_adjust_attn_implementation")
    def check(plain: Callable[..., Any], model: Any, *args: Any, **named: Any) -> Any:
        asked = args[0] if args else named["attn_implementation"]
        if not _stands_in_for(asked) or not model._supports_flash_attn:
            return plain(model, *args, **named)
        _note()
        flash.lazy_import_flash_attention(asked)
        return asked

    @around(flash, "_lazy_imports")
    def import_kernels(plain: Callable[..., Any], asked: Any, *args: Any, **named: Any) -> Any:
        if not _stands_in_for(asked):
            return plain(asked, *args, **named)
        paged = (None,) if hasattr(flash, "_flash_with_kvcache_fn") else ()
        return flash_attn_func, flash_attn_varlen_func, *paged, flash._pad_input, flash._unpad_input
