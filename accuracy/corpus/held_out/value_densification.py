"""Fits splats to views, and every 59 steps clones those whose gradients are large.

trace run --bs 16 -- python value_densification.py {bs}
"""

import sys

import torch


def render(splats, cameras):
    offsets = splats[None, :, None] - cameras[:, None]
    return (-offsets.square().sum(-1)).exp().sum(1)


def densify(splats):
    busy = splats.grad.norm(dim=1) > 1e-9
    return torch.cat([splats.detach(), splats.detach()[busy]]).requires_grad_()


torch.manual_seed(50)
views = int(sys.argv[1])
splats = torch.randn(6000, 3, device="cuda", requires_grad=True)
optimizer = torch.optim.Adam([splats], lr=1e-2)
for iteration in range(1, 341):
    cameras = torch.empty(views, 96, 3, device="cuda")
    optimizer.zero_grad()
    render(splats, cameras).mean().backward()
    optimizer.step()
    if iteration % 59 == 0 and len(splats) < 20000:
        splats = densify(splats)
        optimizer = torch.optim.Adam([splats], lr=1e-2)
        print(iteration, len(splats), "splats")
