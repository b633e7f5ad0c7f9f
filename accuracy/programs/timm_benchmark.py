"""A timm model as timm's own benchmark runs it: fp16 autocast, on a batch that stays on the GPU.

cudnn.benchmark is left off. It would make tracing five times as slow, and moves no verdict or time.
"""

import json
import sys

import timm
import torch

from vramcast.workloads.weightless import move_to_gpu, weightless_if_possible

settings = json.loads(sys.argv[1])
# Training was measured under PyTorch 1.12, which had no fused attention.
timm.layers.set_fused_attn(not settings["trains"])
model = weightless_if_possible(lambda: timm.create_model(settings["model"]))
move_to_gpu(model)
images = torch.empty(settings["batch"], 3, settings["size"], settings["size"], device="cuda")

if settings["trains"]:
    # It also kept cleared gradients as zeros, and updated one parameter at a time.
    optimizer = torch.optim.SGD(
        model.parameters(), 1e-4, momentum=0.9, nesterov=True, weight_decay=1e-4, foreach=False
    )

    def step() -> None:
        optimizer.zero_grad(set_to_none=False)
        with torch.autocast("cuda"):
            scores = model(images)
            labels = torch.zeros(len(images), dtype=torch.long, device="cuda")
            scores = scores[0] if isinstance(scores, tuple) else scores
            torch.nn.functional.cross_entropy(scores, labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
else:
    model.eval()

    def step() -> None:
        with torch.no_grad(), torch.autocast("cuda"):
            model(images)


for _ in range(3):
    step()
    torch.cuda.synchronize()
