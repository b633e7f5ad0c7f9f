"""Trains a point-cloud GAN with weight clipping and two critic updates to each of the generator.

trace run --bs 16 -- python steady_wasserstein.py {bs}
"""

import sys

import torch
from torch import nn


class WGAN:
    def __init__(self, batch):
        self.shape = (batch * 4096, 32)
        self.generator = nn.Sequential(nn.Linear(32, 1536), nn.SiLU(), nn.Linear(1536, 32)).cuda()
        self.critic = nn.Sequential(nn.Linear(32, 1024), nn.SiLU(), nn.Linear(1024, 1)).cuda()
        self.g_opt = torch.optim.RMSprop(self.generator.parameters(), 5e-5)
        self.c_opt = torch.optim.RMSprop(self.critic.parameters(), 5e-5)

    def draw(self):
        return torch.empty(self.shape, device="cuda")

    def critic_step(self):
        with torch.no_grad():
            fake = self.generator(self.draw())
        self.c_opt.zero_grad()
        (self.critic(fake).mean() - self.critic(self.draw()).mean()).backward()
        self.c_opt.step()
        for weight in self.critic.parameters():
            weight.data.clamp_(-0.01, 0.01)

    def generator_step(self):
        self.g_opt.zero_grad()
        (-self.critic(self.generator(self.draw())).mean()).backward()
        self.g_opt.step()


torch.manual_seed(33)
gan = WGAN(int(sys.argv[1]))
for _ in range(100):
    gan.critic_step()
    gan.critic_step()
    gan.generator_step()
