"""A small Llama and random text for it."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 4000


def small_llama():
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    return LlamaForCausalLM(config)


def texts(count, length=64):
    tokens = torch.randint(
        3, VOCABULARY, (count, length), generator=torch.Generator().manual_seed(0)
    )
    return [{"input_ids": row, "labels": row} for row in tokens]
