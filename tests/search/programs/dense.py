"""A stack of linear layers: dense.py BATCH [WIDTH] [QUIRK,...]."""

import os
import sys
import time

import torch
from torch import distributed, nn

batch = int(sys.argv[1])
width = int(sys.argv[2]) if sys.argv[2:] else 1024
quirks = sys.argv[3].split(",") if sys.argv[3:] else []
if "fails" in quirks or ("fails-on-t4" in quirks and "T4" in torch.cuda.get_device_name()):
    raise ValueError("this one is broken")
if "limited" in quirks and width > 2048:
    raise IndexError("past the last position")
if "patches" in quirks and width % 14:
    raise ValueError("not a whole number of patches")
if "strides" in quirks and width % 32:
    raise ValueError("not a multiple of the stride")
if "hangs" in quirks:
    time.sleep(600)
if "ddp" in quirks:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl")
if "divides" in quirks:
    batch //= distributed.get_world_size()
if "flat" in quirks:
    batch = min(batch, 64)

with torch.device("cuda"):
    norm = [nn.BatchNorm1d(256)] if "norm" in quirks else []
    blocks = [nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(6)]
    model = nn.Sequential(*norm, *blocks)
if "ddp" in quirks:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
every = 2 if "accumulates" in quirks else 512 // batch if "derives" in quirks else 1
for step in range(1, 4 if "short" in quirks else 129):
    for part in torch.randn(batch, 256, width, device="cuda").split(
        8 if "chunks" in quirks else batch
    ):
        if "whitens" in quirks:
            output = model(part)
            (output - output.mean(0)).sum().backward()
        else:
            model(part).sum().backward()
    if step % every == 0:
        optimizer.step()
        optimizer.zero_grad()
    # No smaller run shows it.
    spike = torch.empty(1 << 30, device="cuda") if "spikes" in quirks and batch > 40 else None
if "validates" in quirks and ("drops" not in quirks or batch < 50):
    held_out = min(batch, 24) if "few" in quirks else batch
    with torch.no_grad():
        model.eval()(torch.randn(held_out, 256 * 16, width, device="cuda"))
