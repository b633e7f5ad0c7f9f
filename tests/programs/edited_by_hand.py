"""A loop whose flags make the edits that --amp, --optimizer and --accumulate stand for."""

import argparse

import torch
from torch import nn, optim

parser = argparse.ArgumentParser()
parser.add_argument("-b", type=int, default=512)
parser.add_argument("--autocast", choices=["float16", "bfloat16"])
parser.add_argument("--make", default="RMSprop", choices=["RMSprop", "AdamW", "fused", "in-hooks"])
parser.add_argument("--parts", type=int, default=1)
parser.add_argument("--batches", type=int, default=100)
parser.add_argument("--validate", action="store_true")
parser.add_argument("--compile", action="store_true")
asked = parser.parse_args()

model = nn.Sequential(nn.Linear(1024, 2048), nn.GELU(), nn.Linear(2048, 4096))
groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.1}]
if asked.make == "in-hooks":
    optimizer = None
    for one in model.cuda().parameters():
        own = optim.AdamW([one], foreach=False)
        one.register_post_accumulate_grad_hook(lambda _, own=own: own.step() or own.zero_grad())
else:
    kind = optim.RMSprop if asked.make == "RMSprop" else optim.AdamW
    optimizer = kind(groups, **({"fused": True} if asked.make == "fused" else {}))
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=200)
scaler = torch.amp.GradScaler(enabled=asked.autocast == "float16")
model.cuda()  # so that all the above came before CUDA was first used
forward = torch.compile(model, backend="aot_eager") if asked.compile else model
half = asked.autocast and getattr(torch, asked.autocast)

for batch in range(asked.batches):
    x = torch.empty(asked.b, 8, 1024).cuda()
    with torch.autocast("cuda", half, enabled=half is not None):
        loss = forward(x).log_softmax(-1).mean()
    scaler.scale(loss).backward()
    if optimizer is not None and (batch + 1) % asked.parts == 0:
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        for one in model.parameters():
            one.grad = None
    if asked.validate:
        with torch.inference_mode():
            model.eval()(x)
        model.train()
