"""A detection loss that weighs each label of an image against each candidate cell, by class.

Every label brings its own candidates, so that is quadratic in the labels. The argument is their
number; with `chunked` after it, each label meets only its own.
"""

import sys

import torch
from torch import nn
from torch.nn import functional

CLASSES, GRID, CELLS_PER_LABEL = 80, 40, 15
LABELS, CHUNKED = int(sys.argv[1]), "chunked" in sys.argv


def assignment_cost(scores, labels):
    centres = (labels[:, 2:4] * (GRID - 1)).long()
    near = centres.repeat(CELLS_PER_LABEL, 1)
    candidates = scores[:, near[:, 1], near[:, 0]].T
    wanted = functional.one_hot(labels[:, 1].long(), CLASSES).float()
    if CHUNKED:
        return functional.binary_cross_entropy_with_logits(
            candidates, wanted.repeat(CELLS_PER_LABEL, 1)
        )
    guessed = candidates[None].repeat(len(labels), 1, 1).sigmoid()
    wanted = wanted[:, None].repeat(1, len(candidates), 1)
    odds = torch.log(guessed / (1 - guessed))  # pairs
    return functional.binary_cross_entropy_with_logits(odds, wanted)


model = nn.Conv2d(3, CLASSES, 16, 16).cuda()
optimizer = torch.optim.SGD(model.parameters())
while True:
    images = torch.zeros(1, 3, 16 * GRID, 16 * GRID).cuda()
    table = torch.rand(LABELS, 6)
    table[:, 0] = 0
    labels = table.cuda()  # labels
    optimizer.zero_grad()
    assignment_cost(model(images)[0], labels[labels[:, 0] == 0]).backward()
    optimizer.step()
