"""A calibration pass that only measures activation ranges runs with autograd on.

Report: https://github.com/neuralmagic/AutoFP8/pull/20
The merged fix runs the calibration loop in inference mode.
"""

import sys

import torch
from torch import nn
from transformers import LlamaConfig, LlamaModel

FIXED = "fixed" in sys.argv

config = LlamaConfig(
    hidden_size=1024,
    intermediate_size=2816,
    num_hidden_layers=8,
    num_attention_heads=16,
    use_cache=False,
)
with torch.device("cuda"):
    model = LlamaModel(config).bfloat16().eval()
ranges: dict[nn.Module, torch.Tensor] = {}


def observe(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    largest = inputs[0].detach().abs().amax()
    ranges[layer] = torch.maximum(ranges.get(layer, largest), largest)


for module in model.modules():
    if isinstance(module, nn.Linear):
        module.register_forward_pre_hook(observe)

with torch.inference_mode(FIXED):
    for _ in range(4):
        tokens = torch.randint(config.vocab_size, (1, 4096), device="cuda")
        model(tokens)  # cause

scales = [largest.item() / 448 for largest in ranges.values()]
print("layers calibrated:", len(scales))
