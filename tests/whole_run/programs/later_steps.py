"""Runs whose largest step is a late one. Arguments: the kind, and the batch size."""

import os
import random
import sys

import torch
from torch import nn

case, n = sys.argv[1], int(sys.argv[2])
random.seed(int(os.environ.get("SEED", 0)))
with torch.device("cuda"):
    body = [
        m
        for _ in range(4)
        for m in (nn.LayerNorm(1024), nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))
    ]
    model = nn.Sequential(nn.Embedding(8000, 1024), *body, nn.Linear(1024, 8000))
optimizer = torch.optim.AdamW(model.parameters())
draw = {
    "tail": lambda: min(4096, int(random.lognormvariate(4.5, 0.8)) + 8),
    "uniform": lambda: random.randint(20, 256),
}
for step in range(103):
    length = (
        max(draw[case]() for _ in range(n))
        if case in draw
        else 512
        if case == "curriculum" and step >= 8
        else 256
    )
    model[:-1].requires_grad_(case != "unfreeze" or step >= 100)
    x = torch.zeros(n, length, dtype=torch.long, device="cuda")
    with torch.autocast(
        "cuda", torch.bfloat16, case == "by_card" and torch.cuda.get_device_capability()[0] >= 8
    ):
        loss = nn.functional.cross_entropy(model(x).flatten(0, 1), x.flatten())
    optimizer.zero_grad(), loss.backward(), optimizer.step()
    if case == "gather" and step == 20:  # validation that keeps its logits on the card
        with torch.no_grad():
            torch.cat([model(x[:8]) for _ in range(125)])
