"""Five eager steps, then graphed and eager steps in turn."""

import copy

import torch

eager = torch.nn.Sequential(
    *(m for _ in range(16) for m in (torch.nn.Linear(1024, 1024), torch.nn.ReLU()))
).cuda()
data = torch.empty(100_000, 1024, device="cuda")
optimizer = torch.optim.SGD(eager.parameters(), lr=0.1)


def step(model):
    model(data).mean().backward()
    optimizer.step()
    optimizer.zero_grad()


for _ in range(5):
    step(eager)
graphed = torch.cuda.make_graphed_callables(copy.deepcopy(eager), (data,))
for _ in range(3):
    step(graphed)
    step(eager)
