"""LoRA on the UNet of a pipeline that it first saves without weights."""

import json
from pathlib import Path

import torch
from diffusers import AutoencoderKL, DDPMScheduler, LDMPipeline, UNet2DModel
from peft import LoraConfig, inject_adapter_in_model

with torch.device("meta"):
    UNet2DModel(32, 4, 4, block_out_channels=(64, 128, 256, 256)).save_config("bare/unet")
    AutoencoderKL(block_out_channels=(64,)).save_config("bare/vqvae")
DDPMScheduler().save_config("bare/scheduler")
parts = {"unet": "UNet2DModel", "vqvae": "AutoencoderKL", "scheduler": "DDPMScheduler"}
index = {name: ["diffusers", kind] for name, kind in parts.items()}
Path("bare/model_index.json").write_text(json.dumps(index | {"_class_name": "LDMPipeline"}))

pipeline = LDMPipeline.from_pretrained("bare", torch_dtype=torch.bfloat16, variant="fp16").to(
    "cuda"
)
unet = pipeline.unet.requires_grad_(False).train()
inject_adapter_in_model(LoraConfig(r=4, target_modules=["to_q", "to_k", "to_v"]), unet)
optimizer = torch.optim.AdamW([one for one in unet.parameters() if one.requires_grad])
for _ in range(4):
    with torch.no_grad():
        images = torch.rand(8, 3, 32, 32).to("cuda", torch.bfloat16)
        latents = pipeline.vqvae.encode(images).latent_dist.sample()
    noise, times = torch.randn_like(latents), torch.randint(1000, (8,), device="cuda")
    guess = unet(pipeline.scheduler.add_noise(latents, noise, times), times).sample
    torch.nn.functional.mse_loss(guess.float(), noise.float()).backward()
    optimizer.step()
    optimizer.zero_grad()
