"""Prints the rates of copies to and from pinned memory, and what they cost kernels beside them."""

import json

import torch

from turns import wait_for_the_gpu

SIZE = 1 << 30
wait_for_the_gpu()
host = torch.empty(SIZE, dtype=torch.uint8, pin_memory=True)
device = torch.empty_like(host, device="cuda")
matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
side = torch.cuda.Stream()
COPIES = {
    "to_host": lambda: host.copy_(device, non_blocking=True),
    "to_device": lambda: device.copy_(host, non_blocking=True),
}
KERNELS = {
    "products": lambda: [matrix @ matrix for _ in range(10)][-1],
    "streaming": lambda: [matrix.neg_() for _ in range(150)],
}


def seconds(work, beside=None):
    found = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            for _ in range(3 if beside else 0):
                beside()
        start.record()
        work()
        end.record()
        torch.cuda.synchronize()
        found.append(start.elapsed_time(end) / 1000)
    return sorted(found)[2]


figures = {}
for way, copy in COPIES.items():
    figures[f"{way}_bytes_per_second"] = SIZE / seconds(copy)
    for name, kernels in KERNELS.items():
        figures[f"{name}_slowed_by_{way}"] = seconds(kernels, copy) / seconds(kernels)
        figures[f"{way}_slowed_by_{name}"] = seconds(copy, kernels) / seconds(copy)
print(json.dumps(figures))
