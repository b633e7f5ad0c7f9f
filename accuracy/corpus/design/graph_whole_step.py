"""Captures the whole training step in a CUDA graph after a warm-up; logged steps stay eager.

trace run --bs 16 -- python graph_whole_step.py {bs}
"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
batch = int(sys.argv[1])
with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(512, 4096), nn.GELU(), nn.Linear(4096, 512))
    inputs, targets = torch.empty(batch, 1024, 512), torch.empty(batch, 1024, 512)
optimizer = torch.optim.Adam(model.parameters(), capturable=True)


def step():
    optimizer.zero_grad(set_to_none=True)
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss.detach()


side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(23):
        step()
torch.cuda.current_stream().wait_stream(side)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    step()
for i in range(1, 500):
    inputs.copy_(torch.empty_like(inputs))
    if i % 90 == 0:
        print(i, step().item())
    else:
        graph.replay()
