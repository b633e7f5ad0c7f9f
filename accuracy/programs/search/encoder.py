"""A text classifier that starts DDP itself and validates: encoder.py BATCH."""

import os
import sys

import torch
from torch import distributed, nn

batch = int(sys.argv[1])
torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
with torch.device("cuda"):
    layers = [nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(6)]
    model: nn.Module = nn.Sequential(nn.Embedding(30000, 1024), *layers, nn.Linear(1024, 8))
if "RANK" in os.environ:
    distributed.init_process_group("nccl")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    model.train()
    for _ in range(1024 // batch):
        tokens = torch.randint(30000, (batch, 1024), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens).mean(1).logsumexp(1).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        model.eval()(torch.randint(30000, (batch, 1024), device="cuda"))
