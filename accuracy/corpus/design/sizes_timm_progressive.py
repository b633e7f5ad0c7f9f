"""Trains a timm ResNet with progressive resizing: the images grow over the last epochs.

trace run --bs 16 -- python sizes_timm_progressive.py {bs}
"""

import sys

import timm
import torch
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import random_seed

EPOCHS, STEPS = 9, 13


def resolution(epoch):
    return 320 + 64 * max(0, epoch - 5)


random_seed(42)
batch = int(sys.argv[1])
model = timm.create_model("resnet10t", pretrained=False, num_classes=100).cuda()
optimizer = create_optimizer_v2(model, "sgd", lr=0.05, weight_decay=2e-5)
criterion = LabelSmoothingCrossEntropy()
for epoch in range(EPOCHS):
    size = resolution(epoch)
    for _ in range(STEPS):
        images = torch.empty(batch, 3, size, size, device="cuda")
        loss = criterion(model(images), torch.randint(100, (batch,), device="cuda"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} at {size} px: {loss.item():.3f}")
