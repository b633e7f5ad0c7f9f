"""Losses whose tensors grow faster than the batch. Arguments: the kind, and the batch size."""

import sys

import torch
import torch.nn.functional as F

case, n = sys.argv[1], int(sys.argv[2])
model = torch.nn.Sequential(
    torch.nn.Linear(384, 1000), torch.nn.ReLU(), torch.nn.Linear(1000, 200)
).cuda()
optimizer = torch.optim.AdamW(model.parameters())


def loss():
    z = model(torch.empty(n * 30 if case == "graph" else n, 384, device="cuda"))
    if case == "triplet":  # all triplets of the batch: n cubed
        d = torch.cdist(z, z)
        return F.relu(d[:, :, None] - d[:, None, :] + 0.2).mean()
    if case == "pdist":  # a uniformity loss
        return F.pdist(z).square().mul(-2).exp().mean().log()
    if case == "triu":
        i, j = torch.triu_indices(n, n, 1, device="cuda")
        return (z[i] - z[j]).square().mean()
    if case == "repeat":
        return (z.repeat(n, 1) - z.repeat_interleave(n, 0)).square().sum(1).mean()
    if case == "graph":  # n graphs of 30 nodes and 600 edges
        source, target = torch.randint(n * 30, (2, n * 600)).cuda()
        return torch.zeros_like(z).index_add(0, target, z[source].tanh()).square().mean()
    return torch.cdist(z, z, p=1).mean()


for _ in range(4):
    optimizer.zero_grad(), loss().backward(), optimizer.step()
