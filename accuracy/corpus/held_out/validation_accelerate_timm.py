"""Trains a timm vision Transformer under Accelerate, then tests it on larger images and batches.

trace run --bs 64 -- python validation_accelerate_timm.py --batch-size {bs}
"""

import argparse

import timm
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
args = parser.parse_args()
set_seed(35)
accelerator = Accelerator()
with accelerator.device:
    model = timm.create_model(
        "vit_base_patch16_384", depth=1, num_classes=10, dynamic_img_size=True
    )
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
train = DataLoader(torch.randint(10, (5200,)).tolist(), args.batch_size, shuffle=True)
test = DataLoader(torch.randint(10, (7000,)).tolist(), 2 * args.batch_size)
model, optimizer, train, test = accelerator.prepare(model, optimizer, train, test)


def classify(labels, size):
    return model(torch.empty(len(labels), 3, size, size, device=accelerator.device))


for _ in range(2):
    for labels in train:
        accelerator.backward(torch.nn.functional.cross_entropy(classify(labels, 384), labels))
        optimizer.step()
        optimizer.zero_grad()

model.eval()
correct = 0
for labels in test:
    with torch.no_grad():
        correct += (classify(labels, 512).argmax(1) == labels).sum().item()
accelerator.print("accuracy", correct / len(test.dataset))
