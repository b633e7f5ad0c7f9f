"""Trains an image-to-image generator against a patch discriminator.

trace run --bs 8 -- python steady_gan.py {bs}
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(999)
n = int(sys.argv[1])
netG = nn.Sequential(
    nn.Conv2d(3, 128, 4, 2, 1),
    nn.ReLU(),
    nn.Conv2d(128, 128, 3, 1, 1),
    nn.ReLU(),
    nn.ConvTranspose2d(128, 3, 4, 2, 1),
    nn.Tanh(),
).cuda()
netD = nn.Sequential(nn.Conv2d(3, 96, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(96, 1, 4, 2, 1)).cuda()
optG = torch.optim.Adam(netG.parameters(), 2e-4, betas=(0.5, 0.999))
optD = torch.optim.Adam(netD.parameters(), 2e-4, betas=(0.5, 0.999))

for i in range(130):
    sketch = torch.empty(n, 3, 384, 384, device="cuda")
    photo = torch.empty(n, 3, 384, 384, device="cuda")
    fake = netG(sketch)

    optD.zero_grad()
    errD = F.softplus(-netD(photo)).mean() + F.softplus(netD(fake.detach())).mean()
    errD.backward()
    optD.step()

    optG.zero_grad()
    errG = F.softplus(-netD(fake)).mean() + 100 * F.l1_loss(fake, photo)
    errG.backward()
    optG.step()
    if i % 25 == 0:
        print(f"[{i}] D {errD.item():.3f} G {errG.item():.3f}")
