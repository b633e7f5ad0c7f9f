"""Trains a small Llama with the Transformers Trainer, which evaluates with a larger batch.

trace run --bs 8 -- python validation_hf_trainer.py {bs}
"""

import sys
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed


def collate(rows):
    tokens = torch.stack(rows)
    return {"input_ids": tokens, "labels": tokens}


set_seed(42)
batch = int(sys.argv[1])
config = LlamaConfig(
    vocab_size=128000,
    hidden_size=512,
    intermediate_size=1536,
    num_hidden_layers=1,
    num_attention_heads=8,
    use_cache=False,
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder,
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=3 * batch,
        max_steps=110,
        eval_strategy="steps",
        eval_steps=73,
        save_strategy="no",
        logging_steps=20,
        report_to="none",
        disable_tqdm=True,
    )
    Trainer(
        model,
        arguments,
        data_collator=collate,
        train_dataset=list(torch.randint(3, 128000, (6000, 64))),
        eval_dataset=list(torch.randint(3, 128000, (1500, 64))),
    ).train()
