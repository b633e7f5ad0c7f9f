"""Trains an EfficientDet of the `effdet` package in fp32, with AdamW."""

import json
import sys

import torch
from effdet import create_model

settings = json.loads(sys.argv[1])
batch, size = settings["batch"], settings["size"]
model = create_model(
    settings["model"], bench_task="train", pretrained_backbone=False, bench_labeler=True
).cuda()
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
boxes = torch.tensor([[20.0, 30, 120, 200], [100, 90, 380, 350]]).repeat(batch, 1, 1)
for _ in range(3):
    images = torch.empty(batch, 3, size, size, device="cuda")
    target = {"bbox": boxes.cuda(), "cls": torch.tensor([[1, 3]] * batch).cuda()}
    optimizer.zero_grad(set_to_none=False)
    if settings.get("network_alone"):
        loss = sum(level.sum() for head in model.model(images) for level in head)
    else:
        loss = model(images, target)["loss"]
    torch.autograd.backward(torch.as_tensor(loss))
    optimizer.step()
