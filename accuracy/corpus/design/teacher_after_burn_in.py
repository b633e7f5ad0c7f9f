"""Trains a segmenter on labelled images, and adds a mean teacher after a burn-in.

trace run --bs 8 -- python teacher_after_burn_in.py {bs}
"""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

BURN_IN = 173

torch.manual_seed(0)
batch = int(sys.argv[1])
student = nn.Sequential(
    nn.Conv2d(3, 128, 4, 4),
    nn.GELU(),
    nn.Conv2d(128, 256, 3, padding=1),
    nn.GELU(),
    nn.Conv2d(256, 21, 1),
).cuda()
optimizer = torch.optim.SGD(student.parameters(), lr=0.01, momentum=0.9)
masks = torch.zeros(batch, 128, 128, dtype=torch.long, device="cuda")
teacher = None

for step in range(260):
    if step == BURN_IN:
        teacher = copy.deepcopy(student).requires_grad_(False)
    loss = F.cross_entropy(student(torch.empty(batch, 3, 512, 512, device="cuda")), masks)
    if teacher is not None:
        unlabelled = torch.empty(batch, 3, 512, 512, device="cuda")
        targets = teacher(unlabelled).softmax(1)
        loss = loss + F.mse_loss(student(unlabelled).softmax(1), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if teacher is not None:
        for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.001)
