"""Tunes LoRA adapters, and after a warm-up holds them near the base model with a KL term.

trace run --bs 8 -- python teacher_peft_reference.py {bs}
"""

import sys

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
batch = int(sys.argv[1])
config = LlamaConfig(
    vocab_size=64000,
    hidden_size=1024,
    intermediate_size=2816,
    num_hidden_layers=1,
    num_attention_heads=8,
    use_cache=False,
)
with torch.device("cuda"):
    model = get_peft_model(LlamaForCausalLM(config), LoraConfig(r=16, task_type="CAUSAL_LM"))
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-4)


def train_step(regularize):
    tokens = torch.randint(64000, (batch, 96)).cuda()
    output = model(input_ids=tokens, labels=tokens)
    loss = output.loss
    if regularize:
        with torch.no_grad(), model.disable_adapter():
            reference = model(input_ids=tokens).logits.log_softmax(-1)
        loss = loss + 0.1 * F.kl_div(
            output.logits.log_softmax(-1), reference, reduction="batchmean", log_target=True
        )
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


model.train()
for step in range(115):
    train_step(regularize=step >= 87)
