"""FFTs of ever new lengths, each with a plan of its own."""

import random

import torch
from torch import nn

random.seed(0)
gain = nn.Conv1d(8, 8, 1).cuda()
sgd = torch.optim.SGD(gain.parameters(), lr=0.01)
for _ in range(1000):
    torch.fft.rfft(
        gain(torch.empty(4, 8, random.randint(8000, 15000), device="cuda"))
    ).abs().mean().backward()
    sgd.step()
free, total = torch.cuda.mem_get_info()
print(
    torch.backends.cuda.cufft_plan_cache.size,
    "plans;",
    (total - free - torch.cuda.memory_reserved()) >> 20,
    "MiB outside the allocator",
)
