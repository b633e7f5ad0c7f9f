"""Maximises mutual information with a critic that reads every pair of samples in the batch.

trace run --bs 24 -- python pairs_relation_critic.py --n {bs}
"""

import argparse

import torch
from torch import nn


class ConcatCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(128, 1024), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 1))

    def forward(self, views):
        x, y = self.encode(views).mean(2)
        n = len(x)
        return self.score(torch.cat([x.repeat(n, 1), y.repeat_interleave(n, 0)], 1)).view(n, n)


parser = argparse.ArgumentParser()
parser.add_argument("--n", type=int, default=64)
n = parser.parse_args().n
torch.manual_seed(46)
with torch.device("cuda"):
    critic = ConcatCritic()
optimizer = torch.optim.Adam(critic.parameters(), lr=5e-4)
for _ in range(200):
    scores = critic(torch.empty(2, n, 1000, 128, device="cuda"))
    bound = scores.diagonal().mean() - scores.logsumexp(1).mean()
    optimizer.zero_grad()
    (-bound).backward()
    optimizer.step()
