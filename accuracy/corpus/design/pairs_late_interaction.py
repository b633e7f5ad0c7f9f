"""Trains a retriever that scores every query token against every passage token in the batch.

trace run --bs 16 -- python pairs_late_interaction.py {bs}
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn


def max_sim(queries, passages):
    return torch.einsum("qid,pjd->qpij", queries, passages).amax(3).sum(2)


torch.manual_seed(0)
batch = int(sys.argv[1])
with torch.device("cuda"):
    encoder = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 128))
optimizer = torch.optim.AdamW(encoder.parameters(), lr=3e-5)
positives = torch.arange(batch, device="cuda")
for _ in range(170):
    queries = encoder(torch.empty(batch, 64, 768, device="cuda"))
    passages = encoder(torch.empty(batch, 300, 768, device="cuda"))
    F.cross_entropy(max_sim(queries, passages), positives).backward()
    optimizer.step()
    optimizer.zero_grad()
