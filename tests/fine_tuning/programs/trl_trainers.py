"""TRL's sft, dpo or grpo, on a model's folder."""

import sys

import trl
from datasets import Dataset
from peft import LoraConfig


def words(count, first):
    return " ".join(f"w{3 + (first + i) % 900}" for i in range(count))


kind, folder = sys.argv[1:]
usual = {"output_dir": "out", "per_device_train_batch_size": 4, "max_steps": 20, "report_to": []}
if kind == "sft":
    data = Dataset.from_list([{"text": words(40 + i, i)} for i in range(64)])
    adapters = LoraConfig(r=8, target_modules="all-linear")
    trainer = trl.SFTTrainer(
        folder, trl.SFTConfig(**usual), train_dataset=data, peft_config=adapters
    )
elif kind == "dpo":
    rows = [
        {"prompt": words(9, i), "chosen": " " + words(30, i), "rejected": " " + words(20, 2 * i)}
        for i in range(64)
    ]
    trainer = trl.DPOTrainer(
        folder, args=trl.DPOConfig(**usual), train_dataset=Dataset.from_list(rows)
    )
else:
    trainer = trl.GRPOTrainer(
        folder,
        lambda completions, **_: [float(len(one)) for one in completions],
        trl.GRPOConfig(**usual, num_generations=4, max_completion_length=24),
        train_dataset=Dataset.from_list([{"prompt": words(9, i)} for i in range(64)]),
    )
trainer.train()
