"""Flow matching on cached latents, as in PEFT's comparison of methods on FLUX.2."""

import json
import sys
from dataclasses import dataclass
from typing import Any

import diffusers
import peft
import torch
import transformers
from pretrained import folder_with, print_counters
from torch import Tensor

IMAGES = 14  # the data set's 20, less 6 that are held out
PIXELS_PER_TOKEN = 16  # each way
STEPS = 3


@dataclass(frozen=True)
class Settings:
    """What differs between the rows."""

    config: dict[str, Any]
    adapters: dict[str, Any]  # for get_peft_config(); empty to train every weight
    batch: int
    pixels: int
    text_tokens: int


def load(settings: Settings) -> Any:
    """The transformer alone, since the text encoder and the VAE are off the GPU in training."""
    kind: Any = diffusers.Flux2Transformer2DModel
    with folder_with(settings.config) as folder:
        model = kind.from_pretrained(folder, torch_dtype=torch.bfloat16)
    model.enable_gradient_checkpointing()
    if settings.adapters:
        model = peft.get_peft_model(model, peft.get_peft_config(settings.adapters))
    return model.cuda().train()


def loss_of(model: Any, latents: Tensor, prompts: Tensor) -> Any:
    """The model predicts the way from an image to noise."""

    def positions(tokens: Tensor) -> Tensor:
        return tokens.new_zeros((*tokens.shape[:2], 4), dtype=torch.long)

    noise = torch.randn_like(latents)
    times = torch.rand(len(latents), device="cuda")
    (predicted,) = model(
        hidden_states=latents.lerp(noise, times.to(latents.dtype).view(-1, 1, 1)),
        encoder_hidden_states=prompts,
        timestep=times,
        img_ids=positions(latents),
        txt_ids=positions(prompts),
        return_dict=False,
    )
    return torch.nn.functional.mse_loss(predicted.float(), (noise - latents).float())


def main(settings: Settings) -> None:
    """The peaks are those of training."""

    def cached(tokens: int, width: str) -> Tensor:
        shape = (IMAGES, tokens, settings.config[width])
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    model = load(settings)
    _judge = transformers.Dinov2Model(transformers.Dinov2Config(image_size=518)).cuda()
    prompts = cached(settings.text_tokens, "joint_attention_dim")
    latents = cached((settings.pixels // PIXELS_PER_TOKEN) ** 2, "in_channels")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(STEPS):
        chosen = torch.randint(IMAGES, (settings.batch,), device="cuda")
        optimizer.zero_grad()
        loss_of(model, latents[chosen], prompts[chosen]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    print_counters()


if __name__ == "__main__":
    main(Settings(**json.loads(sys.argv[1])))
