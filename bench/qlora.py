"""QLoRA for 1,000 steps of 1,024 tokens, by a `loop` or a `trainer`; or only its `imports`."""

import sys

import bitsandbytes
import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import BitsAndBytesConfig, LlamaForCausalLM, Trainer, TrainingArguments

if sys.argv[1] == "imports":
    sys.exit()

quantization = BitsAndBytesConfig(
    load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
)
model = LlamaForCausalLM.from_pretrained("llama", quantization_config=quantization, use_cache=False)
model = get_peft_model(
    prepare_model_for_kbit_training(model), LoraConfig(r=16, target_modules=["q_proj", "v_proj"])
)
rows = torch.randint(model.config.vocab_size, (1000, 1024))
if sys.argv[1] == "trainer":
    arguments = TrainingArguments(
        "out", per_device_train_batch_size=1, num_train_epochs=1, bf16=True, report_to=[]
    )
    data = [{"input_ids": row, "labels": row} for row in rows]
    Trainer(model=model, args=arguments, train_dataset=data).train()
else:
    trained = [one for one in model.train().parameters() if one.requires_grad]
    optimizer = bitsandbytes.optim.PagedAdamW8bit(trained)
    for row in rows:
        tokens = row[None].cuda()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
