"""One expert on each rank. With `gathered`, the counts are exchanged as Megatron does it."""

import torch
import torch.distributed as dist
from common import RANK, WORDS, WORLD, block, train
from torch import nn
from torch.distributed.nn.functional import all_to_all_single

WIDTH, TOKENS = 1024, 32768
model = nn.ModuleList([nn.Linear(WIDTH, WORLD), block(WIDTH)]).to("cuda", torch.bfloat16)


def one_pass():
    states = torch.randn(TOKENS, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    choices = model[0](states).topk(2).indices.flatten()
    counts = torch.bincount(choices, minlength=WORLD)
    if "gathered" in WORDS:
        table = counts.new_empty(WORLD, WORLD)
        dist.all_gather_into_tensor(table, counts)
        coming = table[:, RANK]
    elif "as-numbers" in WORDS:
        counts = torch.tensor([int((choices == one).sum()) for one in range(WORLD)], device="cuda")
        dist.all_to_all_single(coming := torch.empty_like(counts), counts)
    else:
        dist.all_to_all_single(coming := torch.empty_like(counts), counts)
    coming = coming.tolist()
    print("received", sum(coming))
    own = states.new_empty(sum(coming), WIDTH)
    own = all_to_all_single(own, states[choices.argsort() // 2], coming, counts.tolist())
    model[1](own).sum().backward()


train(model.parameters(), one_pass)
