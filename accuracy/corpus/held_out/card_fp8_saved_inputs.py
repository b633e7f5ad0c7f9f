"""Trains with an FP8 forward pass where the card has one, and in float32 elsewhere.

trace run --bs 16 -- python card_fp8_saved_inputs.py {bs}
"""

import sys

import torch
from torch import nn


class Float8Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        x8, w8 = x.to(torch.float8_e4m3fn), weight.to(torch.float8_e4m3fn)
        ctx.save_for_backward(x8, weight)
        one = torch.ones((), device=x.device)
        return torch._scaled_mm(x8, w8.t(), one, one, out_dtype=x.dtype)

    @staticmethod
    def backward(ctx, gradient):
        x8, weight = ctx.saved_tensors
        return gradient @ weight, gradient.t() @ x8.to(gradient.dtype)


torch.manual_seed(49)
has_fp8 = torch.cuda.get_device_capability() >= (8, 9)
linear = Float8Matmul.apply if has_fp8 else nn.functional.linear
dtype = torch.bfloat16 if has_fp8 else torch.float32
layers = nn.ModuleList(
    nn.Linear(2048, 2048, bias=False, device="cuda", dtype=dtype) for _ in range(3)
)
optimizer = torch.optim.AdamW(layers.parameters())
for _ in range(230):
    x = torch.empty(int(sys.argv[1]) * 1536, 2048, device="cuda", dtype=dtype)
    for layer in layers:
        x = nn.functional.silu(linear(x, layer.weight))
    x.mean().backward()
    optimizer.step()
    optimizer.zero_grad()
