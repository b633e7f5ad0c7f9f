"""The steps around the longest batch of PEFT's comparison of methods on MetaMathQA."""

import json
import sys
from dataclasses import dataclass
from typing import Any

import peft
import torch
import transformers
from peft.optimizers import create_lorafa_optimizer
from pretrained import folder_with, print_counters


@dataclass(frozen=True)
class Settings:
    """What differs between the rows."""

    config: dict[str, Any]
    adapters: dict[str, Any]  # for get_peft_config(); empty to train every weight
    optimizer: str  # AdamW or lora-fa
    batch: int
    usual_tokens: int
    most_tokens: int


def padded_batch(settings: Settings, tokens: int) -> dict[str, torch.Tensor]:
    """Some sample is shorter than the longest, so attention needs a mask."""
    ids = torch.randint(settings.config["vocab_size"], (settings.batch, tokens))
    mask = torch.ones_like(ids)
    mask[-1, -1] = 0
    return {"input_ids": ids.cuda(), "attention_mask": mask.cuda(), "labels": ids.cuda()}


def main(settings: Settings) -> None:
    """A bucket begins with its longest batch, just after the cache has been emptied."""
    with folder_with(settings.config) as folder:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, device_map="cuda"
        )
    adapters = settings.adapters
    if adapters:
        model = peft.get_peft_model(model, peft.get_peft_config(adapters))
    if settings.optimizer == "lora-fa":
        optimizer = create_lorafa_optimizer(model, adapters["r"], adapters["lora_alpha"], lr=1e-4)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step, tokens in enumerate(
        (settings.usual_tokens, settings.most_tokens, settings.usual_tokens)
    ):
        batch = padded_batch(settings, tokens)
        optimizer.zero_grad()
        output = model(**batch, num_items_in_batch=settings.batch * tokens)
        output.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step == 0:
            torch.cuda.empty_cache()
    print_counters()


if __name__ == "__main__":
    main(Settings(**json.loads(sys.argv[1])))
