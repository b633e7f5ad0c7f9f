"""The switches of a training loop: a Trainer's arguments, Accelerate's FSDP, and fully_shard().

A plain loop's Transformers models are sharded when its optimizer is built. That is the last moment
for the edit, and the first at which it is clear that neither framework will do it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from vramcast import launcher
from vramcast.libraries import notes, offers
from vramcast.libraries.wrapping import around

_models: weakref.WeakSet[nn.Module] = weakref.WeakSet()  # that are yet to be sharded
_watches_optimizers = False


def _sharding_name() -> str:
    is_zero = (launcher.option("parallel") or "").startswith("zero")
    if launcher.option("offload"):
        return "zero-offload" if is_zero else "fsdp-offload"
    return "zero" if is_zero else "parallel"


def _join_ranks() -> None:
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
        asked[_sharding_name()] = offers.trainer_settings(_sharding_name(), arguments, stage)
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
            _join_ranks()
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
                _join_ranks()
            if how == "fsdp":
                named["fsdp_plugin"] = library.FullyShardedDataParallelPlugin(**settings)
            notes.made[_sharding_name()] = offers.telling_accelerate(settings)
        plain(accelerator, *args, **named)
        offers.loop.accelerator = accelerator.distributed_type, accelerator.mixed_precision


def _shard(model: Any) -> dict[int, nn.Parameter]:
    """Returns the new parameters, by the id() of the old."""
    from torch.distributed import fsdp

    _join_ranks()
    before = dict(model.named_parameters())
    offloads = bool(launcher.option("offload"))
    policy: Any = {"offload_policy": fsdp.CPUOffloadPolicy()} if offloads else {}
    for part in model.modules():
        if type(part).__name__ in (model._no_split_modules or ()):
            fsdp.fully_shard(part, **policy)
    fsdp.fully_shard(model, **policy)
    notes.made[_sharding_name()] = offers.sharding_by_hand(offloads=offloads)
    return {id(before[name]): one for name, one in model.named_parameters()}


def _shard_for_optimizers() -> None:
    @around(torch.optim.Optimizer, "__init__")
    def build(plain: Callable[..., None], optimizer: Any, params: Any, defaults: Any) -> None:
        if offers.loop.arguments is not None or offers.loop.accelerator or not _models:
            return plain(optimizer, params, defaults)
        given = list(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        groups = [{**one, "params": list(one["params"])} for one in groups]
        new = {old: one for model in list(_models) for old, one in _shard(model).items()}
        _models.clear()
        sharded = [{**one, "params": [new.get(id(p), p) for p in one["params"]]} for one in groups]
        del given, groups
        return plain(optimizer, sharded, defaults)


def on_model(model: nn.Module) -> None:
    """When a Transformers model has been loaded or built."""
    global _watches_optimizers
    if launcher.option("parallel") != "fsdp":
        return
    _models.add(model)
    if not _watches_optimizers:
        _watches_optimizers = True
        _shard_for_optimizers()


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
        "parallel": "the program has no Trainer, nor another loop with that switch",
    }
    for flag, cause in causes.items():
        name = _sharding_name() if flag == "parallel" else flag
        if launcher.option(flag) and name not in notes.made:
            launcher.refuse(
                f"--{flag} cannot be made for real, since {cause}; "
                "edit the program, and trace it again"
            )
