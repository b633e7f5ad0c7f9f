"""An ODE solver returns its final state as a view, which keeps the whole trajectory alive.

Report: https://github.com/woongzip1/UniverSR/issues/9
The maintainer's fix clones the final state before returning it.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv

field = nn.Sequential(
    nn.Conv2d(2, 32, 3, padding=1),
    nn.GELU(),
    nn.Conv2d(32, 32, 3, padding=1),
    nn.GELU(),
    nn.Conv2d(32, 2, 3, padding=1),
)
field.cuda().eval()


def integrate(start: torch.Tensor, steps: int) -> torch.Tensor:
    states = [start]
    for _ in range(steps):
        states.append(states[-1] + field(states[-1]) / steps)
    return torch.stack(states)  # cause


@torch.no_grad()
def enhance(spectrogram: torch.Tensor) -> torch.Tensor:
    final = integrate(spectrogram + torch.randn_like(spectrogram), 8)[-1]  # cause
    return final.clone() if FIXED else final


enhanced = []
for _ in range(24):
    enhanced.append(enhance(torch.randn(1, 2, 512, 1536, device="cuda")))  # cause
print("mean energy:", sum(clip.square().mean().item() for clip in enhanced) / len(enhanced))
