"""Learns per-channel gains around an FFT filter, on recordings that all differ in length.

trace run --bs 8 -- python fft_long_convolution.py {bs}
"""

import random
import sys

import torch

random.seed(0)
torch.manual_seed(0)
batch = int(sys.argv[1])
before = torch.ones(192, 1, device="cuda", requires_grad=True)
after = torch.ones(192, 1, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([before, after], lr=0.01)

for length in random.sample(range(14000, 16000), 560):
    recording = torch.empty(batch, 192, length, device="cuda")
    spectrum = torch.fft.rfft(recording * before)
    filtered = torch.fft.irfft(spectrum * after, n=length)
    torch.nn.functional.mse_loss(filtered, recording).backward()
    optimizer.step()
    optimizer.zero_grad()
print(torch.backends.cuda.cufft_plan_cache.size, "plans are cached")
