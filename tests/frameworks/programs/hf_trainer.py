import sys

from peft import LoraConfig, get_peft_model
from transformers import Trainer, TrainingArguments

from language_data import small_llama, texts

model = get_peft_model(small_llama(), LoraConfig(r=8, task_type="CAUSAL_LM"))
arguments = TrainingArguments(
    output_dir=sys.argv[1],
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    max_steps=4,
    bf16=True,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=1,
    save_steps=1,
    save_total_limit=1,
    load_best_model_at_end=True,
)
trainer = Trainer(model, arguments, train_dataset=texts(64), eval_dataset=texts(8))
trainer.train()
trainer.save_model()
