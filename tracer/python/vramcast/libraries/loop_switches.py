"""The switches of a training loop: a Trainer's arguments, and Accelerate's FSDP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from vramcast import launcher
from vramcast.libraries import notes, offers
from vramcast.libraries.wrapping import around


def sharding_name() -> str:
    """Of the switch that --parallel turns on."""
    is_zero = (launcher.option("parallel") or "").startswith("zero")
    if launcher.option("offload"):
        return "zero-offload" if is_zero else "fsdp-offload"
    return "zero" if is_zero else "parallel"


def join_ranks() -> None:
    """Gradients on the host are clipped there, which takes a backend for the CPU."""
    if not torch.distributed.is_initialized():
        backends = offers.BOTH_BACKENDS if launcher.option("offload") else "nccl"
        torch.distributed.init_process_group(backends)


def _asked_settings(arguments: Any) -> dict[str, dict[str, Any]]:
    """By the name of their switch."""
    names = [one for one in ("fused-loss", "gradient-checkpointing") if launcher.option(one)]
    if (launcher.option("optimizer") or "").endswith("adamw:8bit"):
        names.append("8bit-optimizer")
    asked = {name: offers.trainer_settings(name, arguments) for name in names}
    if size := launcher.option("micro-batch"):
        parts = -(-arguments.per_device_train_batch_size // int(size))
        asked["micro-batch"] = {
            "per_device_train_batch_size": int(size),
            "gradient_accumulation_steps": parts * arguments.gradient_accumulation_steps,
        }
    if (how := launcher.option("parallel")) == "ddp":
        asked["parallel"] = {}
    elif how:
        stage = int(how[-1]) if how.startswith("zero") else 0
        asked[sharding_name()] = offers.trainer_settings(sharding_name(), arguments, stage)
    return asked


def watch_arguments(library: Any) -> None:
    """Transformers' TrainingArguments, from which TRL's configurations derive."""

    @around(library.TrainingArguments, "__post_init__")
    def settle(plain: Callable[..., None], arguments: Any) -> None:
        for name, settings in _asked_settings(arguments).items():
            notes.made[name] = offers.telling_trainer(name, arguments, settings)
            vars(arguments).update(settings)
            if "gradient_checkpointing" in settings and hasattr(arguments, offers.NEWER_NAME):
                setattr(arguments, offers.NEWER_NAME, True)
        if "fsdp-offload" in notes.made:
            join_ranks()
        plain(arguments)
        offers.loop.arguments = arguments


def watch_accelerators(library: Any) -> None:
    """A Trainer's own is left to the Trainer."""

    @around(library.Accelerator, "__init__")
    def build(plain: Callable[..., None], accelerator: Any, *args: Any, **named: Any) -> None:
        how = launcher.option("parallel")
        if offers.loop.arguments is None and how in ("ddp", "fsdp"):
            settings = offers.accelerate_settings(offloads=bool(launcher.option("offload")))
            if launcher.option("offload"):
                join_ranks()
            if how == "fsdp":
                named["fsdp_plugin"] = library.FullyShardedDataParallelPlugin(**settings)
            notes.made[sharding_name()] = offers.telling_accelerate(settings)
        plain(accelerator, *args, **named)
        offers.loop.accelerator = accelerator.distributed_type, accelerator.mixed_precision


def require_made() -> None:
    """Once the program has trained. An unchanged run must not pass for the change."""
    model = "the program has no Transformers model"
    causes = {
        "fused-loss": "the program calls no language model of Transformers",
        "gradient-checkpointing": "no trained model has such a switch; --checkpoint takes any",
        "dtype": model,
        "lora": model,
        "quantize": model,
        "micro-batch": "the program uses no Trainer; --accumulate takes any loop",
        "parallel": "the program has no such switch, nor a model of its own that could be wrapped",
    }
    for flag, cause in causes.items():
        name = sharding_name() if flag == "parallel" else flag
        if launcher.option(flag) and name not in notes.made:
            launcher.refuse(
                f"--{flag} cannot be made for real, since {cause}; "
                "edit the program, and trace it again"
            )
