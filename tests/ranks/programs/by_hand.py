"""A pipeline whose stages tell each other their shapes. Only the first knows the length, and the
one that the first word names is four times as wide inside. Further words: `pairs`, for a replica
beside each rank; `crash`, for a last stage that fails; `posted`, to receive before sending."""

import torch
import torch.distributed as dist
from common import RANK, WORDS, WORLD, train
from torch import nn

APART = 2 if "pairs" in WORDS else 1
STAGE, LAST = RANK // APART, WORLD // APART - 1
inside = 4096 * (4 if int(WORDS[0]) == STAGE else 1)
layers = nn.Sequential(nn.Linear(256, inside), nn.GELU(), nn.Linear(inside, 256)).cuda()


def one_pass():
    if STAGE == 0:
        given = torch.empty(12345, 256, device="cuda")
    else:
        shape = torch.empty(2, dtype=torch.long, device="cuda")
        dist.recv(shape, RANK - APART)
        given = torch.empty(shape.tolist(), device="cuda")
        dist.recv(given, RANK - APART)
    result = layers(given.requires_grad_())
    if STAGE == LAST:
        assert "crash" not in WORDS, "the last stage is broken"
        result.sum().backward()
    else:
        count = torch.zeros(1, dtype=torch.long, device="cuda")
        answer = dist.irecv(count, RANK + APART) if "posted" in WORDS else None
        dist.send(torch.tensor(result.shape, device="cuda"), RANK + APART)
        dist.send(result.detach(), RANK + APART)
        if answer is not None:
            answer.wait()
            assert count.item() == 12345
        gradient = torch.empty_like(result)
        dist.recv(gradient, RANK + APART)
        result.backward(gradient)
    if STAGE > 0:
        if "posted" in WORDS:
            dist.send(torch.tensor([len(given)], device="cuda"), RANK - APART)
        dist.send(given.grad, RANK - APART)


train(layers.parameters(), one_pass)
