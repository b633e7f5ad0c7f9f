"""The Trainer on packed sequences, as in fms-acceleration's benchmark. For Transformers 4.50."""

import json
import os
import sys
from dataclasses import dataclass
from typing import Any

import peft
import torch
import transformers
from pretrained import folder_with, print_counters
from torch import Tensor, nn
from transformers import modeling_flash_attention_utils

STEPS = 2  # the second has the optimizer's state throughout
# What `accelerate launch` makes of the benchmark's configuration.
FSDP = {
    "ACCELERATE_USE_FSDP": "true",
    "FSDP_SHARDING_STRATEGY": "FULL_SHARD",
    "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
    "FSDP_BACKWARD_PREFETCH": "BACKWARD_PRE",
    "FSDP_USE_ORIG_PARAMS": "true",
    "FSDP_CPU_RAM_EFFICIENT_LOADING": "true",
    "FSDP_SYNC_MODULE_STATES": "true",
}


@dataclass(frozen=True)
class Settings:
    """What differs between the rows."""

    config: dict[str, Any]
    method: str  # full, lora or qlora
    batch: int
    tokens: int
    adapters: dict[str, Any]  # for LoraConfig
    autocast: bool
    upcasts_norms: bool  # as TRL prepares a quantized model that is not sharded
    copies_logits: bool  # to shift them, as Transformers 4.48 did


def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, *_rest: Any, **_named: Any
) -> Tensor:
    """PyTorch's copy of the kernel. Positions come before heads, and no window is ever exceeded."""
    query, key, value = (one.transpose(1, 2) for one in (query, key, value))
    return nn.functional.scaled_dot_product_attention(
        query, key, value, is_causal=True, enable_gqa=True
    ).transpose(1, 2)


def loss_of_copied_logits(logits: Tensor, labels: Tensor, *_rest: Any, **_named: Any) -> Tensor:
    """Later releases shift the labels instead."""
    upcast = logits.float()
    shifted = upcast[:, :-1].contiguous()
    return nn.functional.cross_entropy(shifted.flatten(0, 1), labels[:, 1:].flatten())


def load(settings: Settings, is_sharded: bool) -> Any:
    """In bf16. The Trainer moves what is not quantized to the GPU."""
    options: dict[str, Any] = {"torch_dtype": torch.bfloat16}
    if settings.method == "qlora":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=torch.bfloat16,
            bnb_4bit_quant_storage=torch.bfloat16 if is_sharded else torch.uint8,
        )
    with folder_with(settings.config) as folder:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    # Set only now, since loading would look for the package.
    model.config._attn_implementation = "flash_attention_2"
    modeling_flash_attention_utils.flash_attn_func = flash_attention
    modeling_flash_attention_utils._flash_supports_window_size = True
    if settings.copies_logits:
        model.loss_function = loss_of_copied_logits
    if settings.method == "full":
        return model
    for name, module in model.named_modules():
        if settings.upcasts_norms and name.endswith("norm"):
            module.float()
    model.enable_input_require_grads()
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings.adapters))


def main(settings: Settings) -> None:
    """The peaks count from the Trainer's start."""
    world = int(os.environ.get("WORLD_SIZE", "1"))
    if world > 1:
        os.environ.update(FSDP)
    arguments = transformers.TrainingArguments(
        "output",
        per_device_train_batch_size=settings.batch,
        max_steps=STEPS,
        bf16=settings.autocast,
        gradient_checkpointing=True,
        weight_decay=0.01,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    model = load(settings, world > 1)
    shape = (STEPS * world * settings.batch, settings.tokens)
    data = [
        {"input_ids": one, "labels": one} for one in torch.randint(model.config.vocab_size, shape)
    ]
    torch.cuda.reset_peak_memory_stats()
    transformers.Trainer(model=model, args=arguments, train_dataset=data).train()
    print_counters()


if __name__ == "__main__":
    main(Settings(**json.loads(sys.argv[1])))
