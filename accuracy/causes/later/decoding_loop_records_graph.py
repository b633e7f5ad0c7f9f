"""A token-by-token decoding loop runs with autograd on, so its cache holds every step's graph.

Report: https://github.com/pytorch/executorch/pull/6866
The merged fix turns gradients off in the runner.
"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

FIXED = "fixed" in sys.argv

config = LlamaConfig(
    hidden_size=1024, intermediate_size=2816, num_hidden_layers=4, num_attention_heads=16
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).eval()


def complete(prompt: torch.Tensor, length: int) -> torch.Tensor:
    cache, tokens = None, [prompt]
    for _ in range(length):
        step = model(tokens[-1], past_key_values=cache, use_cache=True, logits_to_keep=1)  # cause
        cache = step.past_key_values  # cause
        tokens.append(step.logits.argmax(-1))
    return torch.cat(tokens, 1)


with torch.set_grad_enabled(not FIXED):
    text = complete(torch.randint(config.vocab_size, (2, 512), device="cuda"), 24)
print("tokens:", text.shape[1])
