"""A compiled ResNet-50, with caches of its own so that it is always compiled anew."""

import os
import tempfile

import torch
import torchvision

os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ["VRAMCAST_RUN"])
os.environ["TRITON_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] + "/triton"

model = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
compiled = torch.compile(model)
while True:
    images = torch.zeros(64, 3, 224, 224, device="cuda")
    optimizer.zero_grad()
    compiled(images).sum().backward()
    optimizer.step()
