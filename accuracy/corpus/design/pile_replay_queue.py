"""Trains a world model on fresh rollouts, and on old ones from a bounded queue on the card.

trace run --bs 16 -- python pile_replay_queue.py --envs {bs}
"""

import argparse
import random
from collections import deque

import torch
from torch import nn


class Agent:
    def __init__(self, capacity):
        with torch.device("cuda"):
            self.dynamics = nn.Sequential(nn.Linear(256, 8192), nn.ELU(), nn.Linear(8192, 256))
        self.optimizer = torch.optim.Adam(self.dynamics.parameters(), lr=3e-4)
        self.replay = deque(maxlen=capacity)

    def learn(self, rollout):
        self.replay.append(rollout)
        states = torch.cat([rollout, random.choice(self.replay)])
        loss = nn.functional.mse_loss(self.dynamics(states[:, :-1]), states[:, 1:])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()


parser = argparse.ArgumentParser()
parser.add_argument("--envs", type=int, default=16)
parser.add_argument("--capacity", type=int, default=230)
args = parser.parse_args()
random.seed(1)
torch.manual_seed(1)
agent, frames = Agent(args.capacity), 0
while frames < 390 * 256 * args.envs:
    agent.learn(torch.empty(args.envs, 257, 256, device="cuda"))
    frames += 256 * args.envs
