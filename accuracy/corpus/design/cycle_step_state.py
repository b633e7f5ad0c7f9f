"""Trains a regressor whose per-step state and its metrics point at each other.

trace run --bs 16 -- python cycle_step_state.py {bs}
"""

import sys

import torch
from torch import nn


class Metrics:
    def __init__(self, state):
        self.state = state

    def spread(self):
        return self.state.prediction.std().item()


class StepState:
    def __init__(self, number, prediction):
        self.number, self.prediction = number, prediction.detach()
        self.metrics = Metrics(self)


torch.manual_seed(0)
batch = int(sys.argv[1])
with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(128, 2048), nn.GELU(), nn.Linear(2048, 128))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for number in range(480):
    signal = torch.empty(batch, 1024, 128, device="cuda")
    prediction = model(signal)
    nn.functional.mse_loss(prediction, signal).backward()
    optimizer.step()
    optimizer.zero_grad()
    state = StepState(number, prediction)
    if number % 100 == 99:
        print(number, state.metrics.spread())
