"""LoRA on a Llama of `billions` parameters, under a Trainer: sft_lora.py BILLIONS BATCH TOKENS."""

import json
import sys
import tempfile
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaForCausalLM, Trainer, TrainingArguments

SHAPES = {1: (16, 2048, 8192), 8: (32, 4096, 14336)}  # layers, width, and the MLP's

billions, batch, tokens = map(int, sys.argv[1:])
layers, width, inner = SHAPES[billions]
config = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": width,
    "intermediate_size": inner,
    "num_hidden_layers": layers,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "use_cache": False,
}
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "config.json").write_text(json.dumps(config))
    base = LlamaForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    model = get_peft_model(base, LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=batch, max_steps=3, bf16=True, save_strategy="no"
    )
    rows = torch.randint(128256, (256, tokens))
    data = [{"input_ids": row, "labels": row} for row in rows]
    Trainer(model=model, args=arguments, train_dataset=data).train()
