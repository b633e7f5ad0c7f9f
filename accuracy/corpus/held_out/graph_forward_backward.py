"""Replays forward and backward from a CUDA graph from the second epoch; short batches run eagerly.

trace run --bs 16 -- python graph_forward_backward.py {bs}
"""

import sys

import torch
from torch import nn


class Runner:
    def __init__(self, batch):
        self.net = nn.Sequential(
            nn.Conv2d(3, 128, 4, 2, 1),
            nn.GELU(),
            nn.Conv2d(128, 128, 3, 1, 1),
            nn.GELU(),
            nn.Conv2d(128, 2, 1),
        ).cuda()
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.02, momentum=0.9)
        self.static = torch.empty(batch, 3, 320, 320, device="cuda")
        self.graph = None

    def backward(self, images):
        self.net(images).square().mean().backward()

    def capture(self):
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.backward(self.static)

    def step(self, images):
        if self.graph is not None and images.shape == self.static.shape:
            self.static.copy_(images)
            self.graph.replay()
        else:
            self.backward(images)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)


torch.manual_seed(41)
batch = int(sys.argv[1])
runner = Runner(batch)
for epoch in range(6):
    if epoch == 1:
        runner.capture()
    for count in [batch] * 52 + [max(1, batch * 2 // 3)]:
        runner.step(torch.empty(count, 3, 320, 320, device="cuda"))
