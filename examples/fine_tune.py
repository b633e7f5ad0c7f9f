"""Fine-tunes all of a language model under the Trainer, on random tokens.

docs/tasks/fine-tune.md and docs/tasks/cluster.md trace it. It knows nothing of vramcast.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("model", help="a folder, or a name on the Hub")
parser.add_argument("-b", "--batch-size", type=int, default=4)
parser.add_argument("--max-length", type=int, default=2048)
options = parser.parse_args()

arguments = TrainingArguments(
    "out", per_device_train_batch_size=options.batch_size, max_steps=3, bf16=True, report_to=[]
)
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
tokens = torch.randint(model.config.vocab_size, (1024, options.max_length))
data = [{"input_ids": row, "labels": row} for row in tokens]
Trainer(model=model, args=arguments, train_dataset=data).train()
