"""Trains a large MLP, and keeps three moving averages of its weights over the last third.

trace run --bs 16 -- python teacher_late_averages.py --bs {bs}
"""

import argparse

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn


class Experiment:
    def __init__(self, args):
        self.args, self.averages = args, []
        with torch.device("cuda"):
            self.model = nn.Sequential(nn.Linear(4096, 28672), nn.SiLU(), nn.Linear(28672, 4096))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)

    def step(self):
        latents = torch.empty(self.args.bs, 256, 4096, device="cuda")
        nn.functional.mse_loss(self.model(latents), latents).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        for average in self.averages:
            average.update_parameters(self.model)

    def run(self):
        for step in range(self.args.steps):
            if step == self.args.steps * 2 // 3:
                self.averages = [
                    AveragedModel(self.model, multi_avg_fn=get_ema_multi_avg_fn(decay))
                    for decay in (0.99, 0.999, 0.9999)
                ]
            self.step()


parser = argparse.ArgumentParser()
parser.add_argument("--bs", type=int, default=16)
parser.add_argument("--steps", type=int, default=370)
torch.manual_seed(6)
Experiment(parser.parse_args()).run()
