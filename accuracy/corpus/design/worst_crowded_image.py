"""Trains a detector whose assignment compares every box with every anchor; some images are crowds.

trace run --bs 32 -- python worst_crowded_image.py --batch {bs}
"""

import argparse

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader


def pad_boxes(images):
    return nn.utils.rnn.pad_sequence(images, batch_first=True)


def assignment_loss(predicted, boxes):
    distance = (predicted[:, None] - boxes[:, :, None]).abs().sum(-1)
    return distance.amin(2).mean()


parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=16)
args = parser.parse_args()
torch.manual_seed(0)
rng = np.random.default_rng(0)
counts = rng.geometric(0.14, 7000)
counts[rng.choice(len(counts), 3)] = (140, 215, 310)
annotations = torch.rand(int(counts.sum()), 4).split(counts.tolist())
loader = DataLoader(
    annotations,
    args.batch,
    shuffle=True,
    collate_fn=pad_boxes,
    generator=torch.Generator().manual_seed(1),
)

model = nn.Sequential(nn.Conv2d(3, 384, 8, 8), nn.SiLU(), nn.Conv2d(384, 4, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
for boxes in loader:
    images = torch.empty(len(boxes), 3, 640, 640, device="cuda")
    loss = assignment_loss(model(images).flatten(2).mT, boxes.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
