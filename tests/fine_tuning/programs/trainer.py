"""A Trainer fine-tunes a model's folder.

The JSON argument has `length`, `lora` and `bnb`, and keywords for `model` and `trainer`.
"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments

settings = json.loads(sys.argv[2])
usual = {"per_device_train_batch_size": 2, "max_steps": 12, "bf16": True, "report_to": []}
arguments = TrainingArguments("out", **usual | settings.get("trainer", {}))
loading = settings.get("model", {})
if "bnb" in settings:
    loading["quantization_config"] = BitsAndBytesConfig(**settings["bnb"])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], **loading)
if "lora" in settings:
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(model, LoraConfig(r=settings["lora"], target_modules="all-linear"))
tokens = torch.randint(3, 1000, (256, settings.get("length", 128)))
data = [{"input_ids": row, "labels": row} for row in tokens]
Trainer(model=model, args=arguments, train_dataset=data).train()
