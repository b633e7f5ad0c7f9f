"""Trains a regressor, and every 71 steps estimates its Hessian's trace with a probe vector.

trace run --bs 16 -- python periodic_curvature.py {bs}
"""

import sys

import torch
from torch import nn


def hessian_trace(loss, parameters):
    gradients = torch.autograd.grad(loss, parameters, create_graph=True)
    probes = [torch.randn_like(one) for one in parameters]
    products = torch.autograd.grad(gradients, parameters, probes, retain_graph=True)
    return sum((a * b).sum() for a, b in zip(probes, products, strict=True)).item()


torch.manual_seed(39)
rows = int(sys.argv[1]) * 2048
with torch.device("cuda"):
    net = nn.Sequential(
        nn.Linear(64, 1536), nn.Tanh(), nn.Linear(1536, 1536), nn.Tanh(), nn.Linear(1536, 4)
    )
optimizer = torch.optim.Adam(net.parameters())
step, countdown = 0, 71
while step < 300:
    loss = net(torch.empty(rows, 64, device="cuda")).square().mean()
    countdown -= 1
    if not countdown:
        print(step, "curvature", hessian_trace(loss, list(net.parameters())))
        countdown = 71
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
