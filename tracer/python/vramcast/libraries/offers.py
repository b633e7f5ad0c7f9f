"""Which switches this program's libraries offer, and the edit for each, in the program's terms."""

from __future__ import annotations

import importlib.util
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from vramcast.libraries import notes
from vramcast.libraries.notes import Switch

NEWER_NAME = "activation_checkpointing"  # of the Trainer's gradient_checkpointing
USUAL_RANK = 16
IN_EIGHT_BITS = Switch("Use `bitsandbytes.optim.AdamW8bit` as the optimizer.")
BOTH_BACKENDS = "cpu:gloo,cuda:nccl"

# The latest TrainingArguments, and the latest Accelerator's kind of distribution and precision.
loop = types.SimpleNamespace(arguments=None, accelerator=None)

_roots: weakref.WeakSet[nn.Module] = weakref.WeakSet()

_CHECKPOINTING = (
    "gradient_checkpointing_enable",  # Transformers
    "enable_gradient_checkpointing",  # diffusers
    "set_grad_checkpointing",  # timm
)
_PACKAGES = {
    "fused-loss": "liger_kernel",
    "8bit-optimizer": "bitsandbytes",
    "quantize": "bitsandbytes",
    "lora": "peft",
    "zero": "deepspeed",
    "zero-offload": "deepspeed",
}


def _launching(*, needs_gloo: bool) -> str:
    first = f' Call `init_process_group("{BOTH_BACKENDS}")` first.' if needs_gloo else ""
    return f"{first} Start it with `torchrun --nproc-per-node N`."


def _keywords(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items()).replace("'", '"')


def casting(dtype: torch.dtype) -> Switch:
    """--dtype."""
    return Switch(f"Give `from_pretrained` or `from_config` `dtype={dtype}`.")


def quantizing(settings: Mapping[str, Any]) -> Switch:
    """--quantize."""
    config = f"BitsAndBytesConfig({_keywords(settings)})"
    return Switch(f"Give `from_pretrained` `quantization_config={config}`.")


def adding_lora(rank: int) -> Switch:
    """--lora."""
    config = f'LoraConfig(r={rank}, target_modules="all-linear")'
    return Switch(f"Wrap the model with PEFT: `model = get_peft_model(model, {config})`.")


def fusing_loss(function: str, settings: Mapping[str, Any]) -> Switch:
    """--fused-loss, without a Trainer."""
    return Switch(
        f"For a fused loss, call `{function}({_keywords(settings)})` from "
        "`liger_kernel.transformers` before the model is made."
    )


def checkpointing(method: str) -> Switch:
    """--gradient-checkpointing, without a Trainer."""
    return Switch(f"Call `model.{method}()`.")


def spreading_by_hand(*, is_sharded: bool = True, offloads: bool) -> Switch:
    """--parallel, in a plain loop."""
    if not is_sharded:
        return Switch(f"Wrap the model in `DistributedDataParallel`.{_launching(needs_gloo=False)}")
    policy = ", with `offload_policy=CPUOffloadPolicy()`" if offloads else ""
    return Switch(
        "Before the optimizer is built, and in a process group, call `fully_shard` on "
        f"each layer and on the model{policy}.{_launching(needs_gloo=offloads)}"
    )


def accelerate_settings(*, offloads: bool) -> dict[str, Any]:
    """Of its FSDP plugin."""
    settings = {"fsdp_version": 2, "auto_wrap_policy": "transformer_based_wrap"}
    return settings | {"reshard_after_forward": True} | ({"cpu_offload": True} if offloads else {})


def telling_accelerate(settings: Mapping[str, Any]) -> Switch:
    """--parallel fsdp, under Accelerate."""
    plugin = f"FullyShardedDataParallelPlugin({_keywords(settings)})"
    launch = _launching(needs_gloo="cpu_offload" in settings)
    return Switch(f"Give the Accelerator `fsdp_plugin={plugin}`.{launch}")


def trainer_settings(name: str, arguments: Any, stage: int = 2) -> dict[str, Any]:
    """The TrainingArguments that turn a switch on."""
    offloads = name.endswith("offload")
    if name in ("parallel", "fsdp-offload"):
        if hasattr(arguments, "_apply_legacy_fsdp_to_config"):
            offload = {"cpu_offload": True} if offloads else {}
            return {"fsdp": True, "fsdp_config": {"version": 2, **offload}}
        return {"fsdp": "full_shard auto_wrap" + (" offload" if offloads else "")}
    if name.startswith("zero"):
        zero: dict[str, Any] = {"stage": stage}
        for part in ("optimizer", "param")[: 1 + (stage == 3)] if offloads else ():
            zero[f"offload_{part}"] = {"device": "cpu"}
        config: dict[str, Any] = {"zero_optimization": zero}
        config |= {kind: {"enabled": "auto"} for kind in ("bf16", "fp16")}
        automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
        return {"deepspeed": config | dict.fromkeys((*automatic, "gradient_clipping"), "auto")}
    others = dict.fromkeys(("rope", "rms_norm", "swiglu", "geglu"), False)
    fixed: dict[str, dict[str, Any]] = {
        "fused-loss": {"use_liger_kernel": True, "liger_kernel_config": others},
        "gradient-checkpointing": {"gradient_checkpointing": True},
        "fused-optimizer": {"optim": "adamw_torch_fused"},
        "8bit-optimizer": {"optim": "adamw_bnb_8bit"},
    }
    return fixed[name]


def telling_trainer(name: str, arguments: Any, settings: Mapping[str, Any]) -> Switch:
    """Any switch of a Trainer."""
    purpose = "For a fused loss, set" if name == "fused-loss" else "Set"
    is_spread = "fsdp" in settings or "deepspeed" in settings
    launch = _launching(needs_gloo=name == "fsdp-offload") if is_spread else ""
    return Switch(f"{purpose} `{_keywords(settings)}` in the {type(arguments).__name__}.{launch}")


def _outermost(root: nn.Module, is_wanted: Callable[[nn.Module], bool]) -> list[Any]:
    found: dict[str, nn.Module] = {}
    for path, module in root.named_modules():
        if is_wanted(module) and not path.startswith(tuple(found)):
            found[path and path + "."] = module
    return list(found.values())


def transformers_models(root: nn.Module) -> list[Any]:
    """The outermost ones."""
    library = sys.modules.get("transformers.modeling_utils")
    return _outermost(root, lambda one: isinstance(one, library.PreTrainedModel)) if library else []


def has_logits(model: Any) -> bool:
    """Whether a Transformers model ends in a score for each token id."""
    return bool(model.can_generate() and model.get_output_embeddings() is not None)


def _trains(module: nn.Module) -> bool:
    return any(one.requires_grad for one in module.parameters())


def checkpointing_switches(root: nn.Module) -> list[tuple[Any, str]]:
    """The trained models that have one and have it off, each with its method."""
    found = []
    for method in _CHECKPOINTING:
        # By its class, since a wrapper passes attributes on to the model within it.
        models = _outermost(root, lambda one, name=method: hasattr(type(one), name))  # type: ignore[misc]
        for model in filter(_trains, models):
            flags = ("supports_gradient_checkpointing", "_supports_gradient_checkpointing")
            is_on = any(
                vars(part).get(flag) is True
                for part in model.modules()
                for flag in ("gradient_checkpointing", "grad_checkpointing")
            )
            if not is_on and all(getattr(model, flag, True) for flag in flags):
                found.append((model, method))
    return found


def on_first_call(root: nn.Module) -> None:
    """Of a module that the program calls itself."""
    _roots.add(root)


def _of_model(model: Any) -> dict[str, Switch]:
    found = {}
    is_quantized = getattr(model, "hf_quantizer", None) is not None
    is_fused = "liger" in str(getattr(model.forward, "__module__", ""))
    if has_logits(model) and not is_fused:
        found["fused-loss"] = fusing_loss(f"apply_liger_kernel_to_{model.config.model_type}", {})
    if not is_quantized:
        found["quantize"] = quantizing({"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"})
    if max(model.parameters(), key=torch.numel).dtype == torch.float32 and not is_quantized:
        found["dtype"] = casting(torch.bfloat16)
    if not hasattr(model, "peft_config"):
        found["lora"] = adding_lora(USUAL_RANK)
    return found


def _of_trainer(arguments: Any, found: Mapping[str, Switch]) -> dict[str, Switch]:
    names = [one for one in ("fused-loss", "gradient-checkpointing") if one in found]
    names += ["fused-optimizer"] if arguments.optim == "adamw_torch" else []
    names += ["8bit-optimizer"] if arguments.optim.startswith("adamw_torch") else []
    if not (arguments.deepspeed or arguments.fsdp or _is_sharded_by_accelerate()):
        names += ["parallel", "fsdp-offload", "zero", "zero-offload"]
    own = {one: telling_trainer(one, arguments, trainer_settings(one, arguments)) for one in names}
    edit = (
        "Lower `per_device_train_batch_size`, and raise `gradient_accumulation_steps` by as much."
    )
    return own | {"micro-batch": Switch(edit, value=arguments.per_device_train_batch_size)}


def _is_sharded_by_accelerate() -> bool:
    return loop.accelerator is not None and loop.accelerator[0] in ("FSDP", "DEEPSPEED")


def _of_plain_loop(optimizers: list[torch.optim.Optimizer]) -> dict[str, Switch]:
    found = {"fused-optimizer": Switch("Give the optimizer `fused=True`.")}
    if any(isinstance(one, (torch.optim.Adam, torch.optim.AdamW)) for one in optimizers):
        found["8bit-optimizer"] = IN_EIGHT_BITS
    return found


def _shardings() -> dict[str, Switch]:
    names = {"parallel": False, "fsdp-offload": True}
    if loop.accelerator is None and not torch.distributed.is_initialized():
        return {name: spreading_by_hand(offloads=one) for name, one in names.items()}
    if loop.accelerator is None or _is_sharded_by_accelerate():
        return {}
    return {
        name: telling_accelerate(accelerate_settings(offloads=one)) for name, one in names.items()
    }


def survey(optimizers: list[torch.optim.Optimizer]) -> None:
    """Once the program has trained, or has failed to."""
    found: dict[str, Switch] = {}
    models = [one for root in _roots for one in transformers_models(root) if _trains(one)]
    for model in models:
        found |= _of_model(model)
    for root in _roots:
        for _, method in checkpointing_switches(root):
            found["gradient-checkpointing"] = checkpointing(method)
    if loop.arguments is not None:
        found |= _of_trainer(loop.arguments, found)
    elif found or any(type(root).__module__.startswith("diffusers") for root in _roots):
        found |= _of_plain_loop(optimizers) | (_shardings() if models else {})
    for name, one in found.items():
        package = _PACKAGES.get(name, "torch")
        is_there = package in sys.modules or importlib.util.find_spec(package) is not None
        notes.offered[name] = Switch(one.edit, "" if is_there else package, one.value)


def shards_in_fp32() -> bool:
    """Accelerate, and so the Trainer, does that under mixed precision."""
    return loop.accelerator is not None and loop.accelerator[1] != "no"
