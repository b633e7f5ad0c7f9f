"""A speech separator collects every stage's output at inference, where only the last is used.

Report: https://github.com/facebookresearch/svoice/pull/18
The merged fix keeps only the last stage's output outside training.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


class Separator(nn.Module):
    def __init__(self, width: int, speakers: int) -> None:
        super().__init__()
        self.encode = nn.Conv1d(1, width, 8, stride=4)
        self.stages = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding=2**i, dilation=2**i) for i in range(6)
        )
        self.split = nn.Conv1d(width, width * speakers, 1)
        self.decode = nn.ConvTranspose1d(width * speakers, speakers, 8, stride=4, groups=speakers)

    def forward(self, mixture: torch.Tensor) -> list[torch.Tensor]:
        hidden = self.encode(mixture)
        estimates = []
        for stage in self.stages:
            hidden = stage(hidden).relu_().add_(hidden)
            if not FIXED or self.training or stage is self.stages[-1]:
                estimates.append(self.split(hidden))  # cause
        return [self.decode(estimate) for estimate in estimates]


model = Separator(128, 2).cuda().eval()
with torch.no_grad():
    for _ in range(3):
        recording = torch.randn(1, 1, 8000 * 120, device="cuda")
        voices = model(recording)[-1].cpu()
        print("voices:", voices.shape[1])
