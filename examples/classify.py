"""Trains and validates a ResNet-50 on blank images.

docs/tasks/vision.md traces it. It knows nothing of vramcast.
"""

import argparse

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision.models import resnet50

parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch-size", type=int, default=128)
batch = parser.parse_args().batch_size

sample = (torch.zeros(3, 224, 224), 0)
training = DataLoader([sample] * 4 * batch, batch_size=batch)
validation = DataLoader([sample] * 2 * batch, batch_size=batch)
model = resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

for _ in range(90):
    model.train()
    for images, labels in training:
        optimizer.zero_grad()
        cross_entropy(model(images.cuda()), labels.cuda()).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        for images, labels in validation:
            cross_entropy(model(images.cuda()), labels.cuda())
