"""LoRA and QLoRA on one batch of random tokens, as fitcheck measured them on a T4."""

import json
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import peft
import torch
import transformers
from pretrained import folder_with, print_counters
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations import sdpa_attention


@dataclass(frozen=True)
class Settings:
    """What differs between the rows."""

    config: dict[str, Any]
    is_quantized: bool
    rank: int
    batch: int
    tokens: int
    attention: str  # eager or sdpa


def expand_grouped_heads() -> None:
    """The memory-efficient kernel, which is all that a T4 has, needs keys for every head."""

    def repeat(states: Tensor, times: int) -> Tensor:
        return states.repeat_interleave(times, dim=1) if times > 1 else states

    sdpa_attention.use_gqa_in_sdpa = lambda *_arguments: False
    sdpa_attention.repeat_kv = repeat


def load(settings: Settings) -> Any:
    """With its adapters, ready to train."""
    options: dict[str, Any] = {"dtype": torch.float16, "attn_implementation": settings.attention}
    if settings.is_quantized:
        options["device_map"] = {"": 0}
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float16
        )
    with folder_with(settings.config) as folder:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    model.config.use_cache = False
    prepare: Any = peft.prepare_model_for_kbit_training
    model = prepare(model) if settings.is_quantized else model.cuda()
    adapters = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=2 * settings.rank,
        target_modules=["q_proj", "k_proj", "v_proj", "o_proj"],
        task_type="CAUSAL_LM",
    )
    model = peft.get_peft_model(model, adapters)
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    model.enable_input_require_grads()
    return model.train()


def step(model: Any, optimizer: torch.optim.Optimizer, tokens: Tensor) -> None:
    """The logits live until it ends."""
    optimizer.zero_grad(set_to_none=True)
    output = model(input_ids=tokens, labels=tokens)
    output.loss.backward()
    optimizer.step()


def main(settings: Settings) -> None:
    """The peaks are those of the second step."""
    torch.manual_seed(0)
    expand_grouped_heads()
    model = load(settings)
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=1e-4)
    shape = (settings.batch, settings.tokens)
    tokens = torch.randint(model.config.vocab_size, shape, device="cuda")
    is_fused = settings.attention == "sdpa"
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION) if is_fused else nullcontext():
        step(model, optimizer, tokens)
        torch.cuda.reset_peak_memory_stats()
        step(model, optimizer, tokens)
    print_counters()


if __name__ == "__main__":
    main(Settings(**json.loads(sys.argv[1])))
