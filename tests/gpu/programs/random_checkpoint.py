"""Writes two folders of Llama 3.2 1B's shape: `bare`, and `whole`, which has random weights."""

import torch
import transformers

from bare_models import LLAMA_1B, write_model
from turns import wait_for_the_gpu

write_model("bare", **LLAMA_1B)
config = transformers.AutoConfig.from_pretrained(write_model("whole", **LLAMA_1B))
wait_for_the_gpu(alone=False)
with torch.device("cuda"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.save_pretrained("whole")
