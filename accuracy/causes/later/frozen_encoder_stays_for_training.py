"""A frozen text encoder stays on the GPU all through training to encode the same few prompts.

Report: https://github.com/TheLastBen/diffusers/pull/1
The merged fix computes the encodings before training and unloads the encoders.
"""

import sys

import torch
from torch import nn
from transformers import CLIPTextConfig, CLIPTextModel

FIXED = "fixed" in sys.argv

config = CLIPTextConfig(
    hidden_size=1024, intermediate_size=4096, num_hidden_layers=16, num_attention_heads=16
)
with torch.device("cuda"):
    encoder = CLIPTextModel(config).eval().requires_grad_(False)  # cause
    prompts = [torch.randint(config.vocab_size, (4, 77)) for _ in range(3)]

if FIXED:
    encodings = [encoder(prompt).last_hidden_state for prompt in prompts]
    del encoder

with torch.device("cuda"):
    denoiser = nn.TransformerDecoder(nn.TransformerDecoderLayer(1024, 16, batch_first=True), 4)
optimizer = torch.optim.AdamW(denoiser.parameters(), lr=1e-5, fused=True)

for _ in range(2):
    for index, prompt in enumerate(prompts):
        context = encodings[index] if FIXED else encoder(prompt).last_hidden_state
        noise = torch.randn(4, 256, 1024, device="cuda")
        noisy = torch.randn_like(noise).add_(noise)
        loss = nn.functional.mse_loss(denoiser(noisy, context), noise)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
print("loss:", loss.item())
