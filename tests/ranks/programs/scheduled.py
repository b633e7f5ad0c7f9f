"""torch.distributed.pipelining, whose stages learn their shapes from each other.

usage: scheduled.py 1f1b|interleaved BATCH
"""

import torch
from common import RANK, WORDS, WORLD, block, train
from torch import nn
from torch.distributed import pipelining

WIDTH, VOCABULARY, MICRO = 1024, 128256, 2 * WORLD
CHUNKS = 2 if WORDS[0] == "interleaved" else 1
COUNT = WORLD * CHUNKS
device = torch.device("cuda", torch.cuda.current_device())


def part(index):
    with device:
        first = [nn.Embedding(VOCABULARY, WIDTH)] if index == 0 else []
        last = [nn.Linear(WIDTH, VOCABULARY)] if index == COUNT - 1 else []
        return nn.Sequential(*first, block(WIDTH), *last).bfloat16()


def loss(logits, labels):
    return nn.functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())


parts = {index: part(index) for index in range(RANK, COUNT, WORLD)}
stages = [pipelining.PipelineStage(one, index, COUNT, device) for index, one in parts.items()]
if CHUNKS == 1:
    schedule = pipelining.Schedule1F1B(stages[0], MICRO, loss_fn=loss)
else:
    schedule = pipelining.ScheduleInterleaved1F1B(stages, MICRO, loss_fn=loss)
tokens = torch.randint(VOCABULARY, (int(WORDS[1]) * MICRO, 1024), device=device)
labels = {"target": tokens} if RANK == WORLD - 1 else {}
train(
    nn.ModuleList(parts.values()).parameters(),
    lambda: schedule.step(*[tokens] * (RANK == 0), **labels),
)
