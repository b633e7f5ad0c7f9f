"""--dtype, --quantize, --lora, --fused-loss and --gradient-checkpointing, made for real.

The first three change each Transformers model as it is loaded or built. The others act when a model
is first called, unless a Trainer has been told to make them.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from vramcast import launcher
from vramcast.libraries import notes, offers, plain_loops, pretrained
from vramcast.libraries.wrapping import around

WEIGHT_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

_changed: list[str] = []  # the class of each model
_making = threading.local()  # a model, whose parts are not changed by themselves


def quantization(kind: str, dtype: torch.dtype) -> Any:
    """Of --quantize, for a model that computes in that type."""
    from transformers import BitsAndBytesConfig

    launcher.require_package("bitsandbytes", "--quantize")
    settings: dict[str, Any] = {"load_in_8bit": True}
    if kind == "nf4":
        settings = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
        settings |= {"bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
    notes.made["quantize"] = offers.quantizing(settings)
    return BitsAndBytesConfig(**settings)


def load_quantized(kind: Any, config: Any, how: str, dtype: torch.dtype) -> Any:
    """A model of that class, as if its weights had been saved and were loaded now."""
    folder = pretrained.transformers_checkpoint(kind, config).index.parent
    config.save_pretrained(folder)
    name, settings = config.name_or_path, quantization(how, dtype)
    model = kind.from_pretrained(folder, config=config, dtype=dtype, quantization_config=settings)
    model.config.name_or_path = model.name_or_path = name
    return model.train()


def add_lora(model: Any, rank: int) -> Any:
    """Returns PEFT's wrapper. The model itself has the adapters too."""
    launcher.require_package("peft", "--lora")
    from peft import LoraConfig, get_peft_model

    notes.made["lora"] = offers.adding_lora(rank)
    return get_peft_model(model, LoraConfig(r=rank, target_modules="all-linear"))


def fuse_loss(model: Any) -> None:
    """With none of Liger's other kernels."""
    launcher.require_package("liger_kernel", "--fused-loss")
    from liger_kernel.transformers.monkey_patch import MODEL_TYPE_TO_APPLY_LIGER_FN

    apply = MODEL_TYPE_TO_APPLY_LIGER_FN.get(model.config.model_type)
    parameters = inspect.signature(apply).parameters if apply else {}
    if "fused_linear_cross_entropy" not in parameters:
        launcher.refuse(f"Liger has no fused loss for models of type {model.config.model_type}")
    others = {name: False for name, one in parameters.items() if one.default is True}
    others.pop("fused_linear_cross_entropy", None)
    apply(model=model, fused_linear_cross_entropy=True, **others)
    notes.made["fused-loss"] = offers.fusing_loss(apply.__name__, others)


def on_first_call(root: nn.Module) -> None:
    """Of a module that the program calls itself."""
    offers.on_first_call(root)
    if offers.loop.arguments is not None:
        return
    if launcher.option("fused-loss"):
        for model in filter(offers.has_logits, offers.transformers_models(root)):
            fuse_loss(model)
    if launcher.option("gradient-checkpointing"):
        for model, method in offers.checkpointing_switches(root):
            getattr(model, method)()
            notes.made["gradient-checkpointing"] = offers.checkpointing(method)


@contextlib.contextmanager
def _outermost() -> Iterator[bool]:
    is_outermost = not getattr(_making, "is_busy", False)
    _making.is_busy = True
    try:
        yield is_outermost
    finally:
        _making.is_busy = not is_outermost


def _asked_type() -> torch.dtype | None:
    if (name := launcher.option("dtype")) is None:
        return None
    notes.made["dtype"] = offers.casting(WEIGHT_TYPES[name])
    return WEIGHT_TYPES[name]


def _compute_type(given: Any) -> torch.dtype:
    """Of a quantized model. Where the program names none, the best that the card has."""
    named = getattr(torch, given, None) if isinstance(given, str) else given
    if isinstance(named, torch.dtype):
        return named
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def _finish(model: Any) -> Any:
    _changed.append(type(model).__name__)
    for name in notes.made.keys() & {"dtype", "quantize"} if len(_changed) > 1 else ():
        every = f" Do that for each model, also those that are not trained: {', '.join(_changed)}."
        notes.made[name] = notes.Switch(notes.made[name].edit + every)
    plain_loops.on_model(model)
    rank = launcher.option("lora")
    return add_lora(model, int(rank)) if rank else model


def _change_on_building(kind: Any) -> None:
    if "_vramcast_changes" in vars(kind):
        return
    kind._vramcast_changes = True

    @around(kind, "__init__")
    def build(
        plain: Callable[..., None], model: Any, config: Any, *rest: Any, **named: Any
    ) -> None:
        with _outermost() as is_outermost:
            if not is_outermost or torch.get_default_device().type == "meta":
                return plain(model, config, *rest, **named)
            usual = torch.get_default_dtype()
            dtype = _asked_type() or usual
            if how := launcher.option("quantize"):
                with torch.device("cpu"):
                    vars(model).update(vars(load_quantized(kind, config, how, dtype)))
            else:
                torch.set_default_dtype(dtype)
                try:
                    plain(model, config, *rest, **named)
                finally:
                    torch.set_default_dtype(usual)
            # A constructor cannot return the wrapper, by which the Trainer would know of adapters.
            if _finish(model) is not model:
                model._hf_peft_config_loaded = True
            return None


def watch_models(library: Any) -> None:
    """Transformers'."""

    def new(kind: Any, /, *_args: Any, **_named: Any) -> Any:
        if any(map(launcher.option, ("dtype", "quantize", "lora", "parallel"))):
            _change_on_building(kind)
        return object.__new__(kind)

    library.PreTrainedModel.__new__ = staticmethod(new)

    @around(library.PreTrainedModel, "from_pretrained")
    def load(plain: Callable[..., Any], kind: Any, *args: Any, **named: Any) -> Any:
        with _outermost() as is_outermost:
            if is_outermost and (dtype := _asked_type()):
                named.pop("torch_dtype", None)
                named["dtype"] = dtype
            if is_outermost and (how := launcher.option("quantize")):
                given = named.get("dtype") or named.get("torch_dtype")
                named["quantization_config"] = quantization(how, _compute_type(given))
            loaded = plain(kind, *args, **named)
            if not is_outermost:
                return loaded
            return (_finish(loaded[0]), loaded[1]) if isinstance(loaded, tuple) else _finish(loaded)
