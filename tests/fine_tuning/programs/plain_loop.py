"""A loop of the user's own, on a model's folder.

The JSON argument has `batch`, `length`, `accelerate` (keywords for its FSDP plugin), `torchao`,
`checkpoints`, `is_built` (from the configuration, on the GPU), and keywords for `model`.
"""

import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

settings = json.loads(sys.argv[2])
loading = settings.get("model", {})
if settings.get("is_built"):
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(sys.argv[1]), **loading)
else:
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], **loading)
model.config.use_cache = settings.get("use_cache", False)
if settings.get("checkpoints"):
    model.gradient_checkpointing_enable()
if "accelerate" not in settings:
    model.cuda()
if settings.get("torchao") == "float8":
    from torchao.float8 import convert_to_float8_training

    convert_to_float8_training(model.model.layers)
elif settings.get("torchao") == "nf4":
    from torchao.quantization import to_nf4

    for part in model.model.layers.modules():
        if isinstance(part, torch.nn.Linear):
            part.weight = torch.nn.Parameter(to_nf4(part.weight.detach()), requires_grad=False)
optimizer = torch.optim.AdamW([one for one in model.train().parameters() if one.requires_grad])
if "accelerate" in settings:
    from accelerate import Accelerator, FullyShardedDataParallelPlugin

    given = settings["accelerate"]
    plugin = FullyShardedDataParallelPlugin(**given) if given else None
    model, optimizer = Accelerator(fsdp_plugin=plugin).prepare(model, optimizer)
for _ in range(4):
    shape = (settings.get("batch", 2), settings.get("length", 128))
    tokens = torch.randint(3, 1000, shape, device="cuda")
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
