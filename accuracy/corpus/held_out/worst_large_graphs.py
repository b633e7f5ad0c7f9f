"""Trains message passing on batches of graphs, among which a few are far larger than the rest.

trace run --bs 32 -- python worst_large_graphs.py {bs}
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler


def dense_batch(graphs):
    nodes, energies = zip(*graphs, strict=True)
    return max(nodes), torch.tensor(energies)


class PairNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.node, self.edge = nn.Linear(32, 256), nn.Linear(256, 1)

    def forward(self, atoms):
        h = self.node(atoms)
        return self.edge(nn.functional.silu(h[:, :, None] + h[:, None])).mean((1, 2, 3))


if __name__ == "__main__":
    torch.manual_seed(42)
    rng = np.random.default_rng(42)
    sizes = (rng.lognormal(3.4, 0.48, 8200) + 4).astype(int).tolist()
    graphs = list(zip(sizes, rng.normal(size=len(sizes)).tolist(), strict=True))
    sampler = BatchSampler(RandomSampler(graphs), int(sys.argv[1]), drop_last=False)
    model = PairNetwork().cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for nodes, energies in DataLoader(
        graphs, batch_sampler=sampler, collate_fn=dense_batch, num_workers=1
    ):
        predicted = model(torch.empty(len(energies), nodes, 32, device="cuda"))
        optimizer.zero_grad()
        nn.functional.mse_loss(predicted, energies.cuda()).backward()
        optimizer.step()
