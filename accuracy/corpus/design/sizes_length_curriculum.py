"""Trains a language model whose context grows in stages.

trace run --bs 8 -- python sizes_length_curriculum.py {bs}
"""

import sys

import torch
from torch import nn

STAGES = {0: 96, 83: 160, 191: 224, 277: 352}


def context_at(step):
    return STAGES[max(start for start in STAGES if start <= step)]


torch.manual_seed(5)
batch = int(sys.argv[1])
documents = torch.randint(40000, (batch, 353), device="cuda")
with torch.device("cuda"):
    model = nn.Sequential(
        nn.Embedding(40000, 768), nn.Linear(768, 768), nn.GELU(), nn.Linear(768, 40000)
    )
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
for step in range(320):
    length = context_at(step)
    logits = model(documents[:, :length])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), documents[:, 1 : length + 1].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
