"""A sampler's last step decodes all its latents together, though the images leave one by one.

Report: https://github.com/AUTOMATIC1111/stable-diffusion-webui/pull/5165
The merged fix decodes one latent at a time and moves each image to the CPU.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


def stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(32, outputs), nn.SiLU()
    )


denoiser = nn.Sequential(stage(4, 640), *(stage(640, 640) for _ in range(6)), nn.Conv2d(640, 4, 1))
decoder = nn.Sequential(stage(4, 512))
for wide, narrow in (512, 256), (256, 128), (128, 128):
    decoder.extend([nn.Upsample(scale_factor=2), stage(wide, narrow)])
decoder.append(nn.Conv2d(128, 3, 3, padding=1))
denoiser.cuda().half().eval()
decoder.cuda().half().eval()


@torch.no_grad()
def sample(count: int) -> list[torch.Tensor]:
    latents = torch.randn(count, 4, 64, 64, device="cuda", dtype=torch.half)
    for _ in range(10):
        latents = latents - 0.1 * denoiser(latents)
    if FIXED:
        return [decoder(latent[None])[0].cpu() for latent in latents]
    return [image.cpu() for image in decoder(latents)]  # cause


for _ in range(2):
    print("images:", len(sample(8)))
