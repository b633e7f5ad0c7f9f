"""A video decoder's block holds intermediate tensors past their last use.

Report: https://github.com/Comfy-Org/ComfyUI/pull/13013
The merged fix, one of two in that change, drops intermediates earlier.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(8, width)
        self.first = nn.Conv3d(width, width, 3, padding=(0, 1, 1))
        self.second = nn.Conv3d(width, width, (1, 3, 3), padding=(0, 1, 1))

    def forward(self, clip: torch.Tensor) -> torch.Tensor:
        active = nn.functional.silu(self.norm(clip), inplace=True)  # cause
        padded = torch.cat([active[:, :, :1], active[:, :, :1], active], 2)  # cause
        if FIXED:
            del active
        hidden = self.first(padded)
        if FIXED:
            del padded
        return self.second(hidden.relu_()).add_(clip)


decoder = nn.Sequential(
    nn.Conv3d(16, 64, 1),
    Block(64),
    nn.Upsample(scale_factor=(2, 4, 4)),
    Block(64),
    Block(64),
    nn.Conv3d(64, 3, 1),
)
decoder.cuda().bfloat16().eval()

with torch.inference_mode():
    for _ in range(2):
        latent = torch.randn(1, 16, 12, 96, 128, device="cuda", dtype=torch.bfloat16)
        print("frames:", decoder(latent).cpu().shape[2])
