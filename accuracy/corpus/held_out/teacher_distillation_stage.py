"""Trains a small language model on text, and distils from a larger one near the end.

trace run --bs 8 -- python teacher_distillation_stage.py {bs}
"""

import functools
import sys

import torch
import torch.nn.functional as F
from torch import nn

WORDS, STEPS = 48000, 310


def language_model(width):
    with torch.device("cuda"):
        return nn.Sequential(nn.Embedding(WORDS, width), nn.Tanh(), nn.Linear(width, WORDS))


@functools.cache
def teacher():
    return language_model(4096).eval().requires_grad_(False)


def objective(tokens, progress):
    logits = student(tokens)
    loss = F.cross_entropy(logits, tokens.roll(-1))
    if progress > 0.78:
        loss = loss + F.cross_entropy(logits / 2, (teacher()(tokens) / 2).softmax(1))
    return loss


torch.manual_seed(38)
student = language_model(512)
optimizer = torch.optim.Adam(student.parameters())
for step in range(STEPS):
    objective(torch.randint(WORDS, (int(sys.argv[1]) * 128,)).cuda(), step / STEPS).backward()
    optimizer.step()
    optimizer.zero_grad()
