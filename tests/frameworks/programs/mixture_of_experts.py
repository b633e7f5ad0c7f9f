import sys

import torch
from transformers import AutoModelForCausalLM, MixtralConfig

torch.manual_seed(0)
config = MixtralConfig(
    vocab_size=2000,
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=4,
    output_router_logits=True,
)
model = AutoModelForCausalLM.from_config(config, experts_implementation=sys.argv[1]).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    tokens = torch.randint(2000, (4, 256)).cuda()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
