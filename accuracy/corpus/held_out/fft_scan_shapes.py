"""Learns coil weights for MRI slices through a 2-D FFT, where each scan has its own matrix size.

trace run --bs 8 -- python fft_scan_shapes.py {bs}
"""

import itertools
import random
import sys

import torch
from torch import nn


class Reconstruction(nn.Module):
    def __init__(self, coils):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(coils, 1, 1))

    def forward(self, slices):
        kspace = torch.fft.rfft2(slices * self.gain)
        return torch.fft.irfft2(kspace, s=slices.shape[-2:])


torch.manual_seed(51)
matrices = list(itertools.product(range(300, 348, 2), range(320, 368, 2)))
random.Random(51).shuffle(matrices)
model = Reconstruction(24).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for height, width in matrices[:530]:
    slices = torch.empty(int(sys.argv[1]), 24, height, width, device="cuda")
    loss = nn.functional.mse_loss(model(slices), slices)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
