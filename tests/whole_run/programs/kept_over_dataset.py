"""Validation that joins every batch's logits on the GPU. Argument: the batch size."""

import sys

import torch
from torch import nn

batch, fixed = int(sys.argv[1]), "fixed" in sys.argv
net = nn.Sequential(nn.Embedding(32000, 128), nn.Linear(128, 32000)).cuda()
adam = torch.optim.AdamW(net.parameters())
for tokens in torch.randint(32000, (3, batch, 512)):
    tokens = tokens.cuda()
    nn.functional.cross_entropy(net(tokens).flatten(0, 1), tokens.flatten()).backward()
    adam.step()
    adam.zero_grad()
everything = None
with torch.no_grad():
    for tokens in torch.randint(32000, (400, 512)).split(batch):
        scores = net(tokens.cuda()).argmax(-1) if fixed else net(tokens.cuda())
        everything = scores if everything is None else torch.cat([everything, scores])
