"""Trains a tagger for some epochs, then tests it once with a batch four times as large.

trace run --bs 32 -- python validation_final_test.py --batch {bs}
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, required=True)
parser.add_argument("--epochs", type=int, default=4)
args = parser.parse_args()
torch.manual_seed(11)

train = DataLoader(TensorDataset(torch.randint(30000, (2300, 192))), args.batch, shuffle=True)
test = DataLoader(TensorDataset(torch.randint(30000, (4100, 192))), 4 * args.batch)
with torch.device("cuda"):
    model = nn.Sequential(nn.Embedding(30000, 512), nn.LayerNorm(512), nn.Linear(512, 30000))
optimizer = torch.optim.AdamW(model.parameters())


def loss_of(tokens):
    tokens = tokens.cuda()
    return nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())


for _ in range(args.epochs):
    for (tokens,) in train:
        loss_of(tokens).backward()
        optimizer.step()
        optimizer.zero_grad()

model.eval()
with torch.inference_mode():
    print("test loss", sum(loss_of(tokens).item() for (tokens,) in test) / len(test))
