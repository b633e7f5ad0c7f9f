"""Trains a multi-label classifier, keeping each epoch's scores on the card for its metrics.

trace run --bs 48 -- python pile_epoch_predictions.py {bs}
"""

import sys

import torch
from torch import nn

DOCUMENTS, LABELS = 7300, 160_000

torch.manual_seed(0)
batch = int(sys.argv[1])
with torch.device("cuda"):
    encoder = nn.Sequential(nn.Linear(300, 4096), nn.GELU(), nn.Linear(4096, 256))
    classifier = nn.Linear(256, LABELS)
optimizer = torch.optim.Adam([*encoder.parameters(), *classifier.parameters()])
labels = torch.randint(LABELS, (DOCUMENTS,))

for epoch in range(2):
    kept = []
    for indices in torch.randperm(DOCUMENTS).split(batch):
        words = torch.empty(len(indices), 1024, 300, device="cuda")
        scores = classifier(encoder(words).mean(1))
        nn.functional.cross_entropy(scores, labels[indices].cuda()).backward()
        optimizer.step()
        optimizer.zero_grad()
        kept.append(scores.detach())
    confidence = sum(part.amax(1).sum() for part in kept) / DOCUMENTS
    print(f"epoch {epoch}: mean top score {confidence.item():.3f}")
