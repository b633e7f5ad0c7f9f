"""Tunes GPT-2 with LoRA in the Transformers Trainer, on chats of which a few are very long.

trace run --bs 32 -- python worst_trainer_lora.py {bs}
"""

import random
import sys
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed


def pad(chats):
    tokens = torch.nn.utils.rnn.pad_sequence(chats, batch_first=True)
    return {
        "input_ids": tokens,
        "attention_mask": (tokens > 0).long(),
        "labels": tokens.where(tokens > 0, -100),
    }


set_seed(43)
lengths = [random.randint(20, 90) for _ in range(3400)]
for index, length in zip(random.sample(range(3400), 2), (190, 270), strict=True):
    lengths[index] = length
chats = list(torch.randint(1, 50257, (sum(lengths),)).split(lengths))
with torch.device("cuda"):
    base = GPT2LMHeadModel(GPT2Config(n_layer=1, use_cache=False))
model = get_peft_model(base, LoraConfig(r=8, fan_in_fan_out=True, task_type="CAUSAL_LM"))
with tempfile.TemporaryDirectory() as output:
    settings = TrainingArguments(
        output,
        per_device_train_batch_size=int(sys.argv[1]),
        num_train_epochs=1,
        save_strategy="no",
        report_to="none",
        seed=7,
    )
    Trainer(model, settings, data_collator=pad, train_dataset=chats).train()
