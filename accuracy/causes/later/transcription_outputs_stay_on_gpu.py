"""A speech recognizer's inference loop gathers every batch's outputs on the GPU.

Report: https://github.com/NVIDIA-NeMo/Speech/issues/35
The maintainer's fix, which the reporter confirmed, moves each output to the CPU.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv

model = nn.Sequential(nn.Conv1d(64, 512, 11, stride=2, padding=5))
for _ in range(5):
    model.extend([nn.Conv1d(512, 512, 11, padding=5), nn.BatchNorm1d(512), nn.ReLU()])
model.extend([nn.Conv1d(512, 256, 1), nn.LogSoftmax(1)])
model.cuda().eval()


@torch.no_grad()
def infer(batches: int) -> dict[str, list[torch.Tensor]]:
    gathered: dict[str, list[torch.Tensor]] = {"scores": [], "symbols": []}
    for _ in range(batches):
        scores = model(torch.randn(32, 64, 1600, device="cuda"))  # cause
        for name, value in ("scores", scores), ("symbols", scores.argmax(1)):
            gathered[name].append(value.cpu() if FIXED else value)  # cause
    return gathered


print("utterances:", sum(len(batch) for batch in infer(30)["symbols"]))
