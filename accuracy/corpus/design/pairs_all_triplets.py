"""Learns an embedding from every triplet in a batch of identities with four photos each.

trace run --bs 16 -- python pairs_all_triplets.py --identities {bs}
"""

import argparse

import torch
from torch import nn


class BatchAllTriplet(nn.Module):
    def __init__(self, labels, margin=0.2):
        super().__init__()
        self.margin = margin
        self.same = (labels[:, None] == labels[None]).float()
        self.different = 1 - self.same

    def forward(self, embeddings):
        distance = 2 - 2 * embeddings @ embeddings.T
        violation = (distance[:, :, None] - distance[:, None, :] + self.margin).relu()
        return (violation * self.same[:, :, None] * self.different[:, None, :]).mean()


parser = argparse.ArgumentParser()
parser.add_argument("--identities", type=int, default=16)
people = parser.parse_args().identities
torch.manual_seed(3)
net = nn.Sequential(nn.Conv2d(3, 64, 4, 2, 1), nn.ReLU(), nn.Conv2d(64, 128, 4, 4)).cuda()
criterion = BatchAllTriplet(torch.arange(people, device="cuda").repeat_interleave(4))
optimizer = torch.optim.Adam(net.parameters())
for _ in range(220):
    photos = torch.empty(4 * people, 3, 256, 128, device="cuda")
    loss = criterion(nn.functional.normalize(net(photos).mean((2, 3))))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
