import json

import torch
from torch import nn

torch.manual_seed(0)
table = nn.Embedding(100_000, 64, sparse=True).cuda()
bags = nn.EmbeddingBag(100_000, 64, sparse=True).cuda()
optimizers = [torch.optim.SparseAdam(table.parameters()), torch.optim.Adagrad(bags.parameters())]
for _ in range(10):
    ids = torch.randint(5000, (512, 16))
    (table(ids.cuda()).sum(1) * bags(ids.cuda())).sum().backward()
    rows = table.weight.grad.coalesce().indices()[0]
    print(json.dumps(rows.tolist() == ids.unique().tolist()))
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
