"""Trains a built-in workload, and prints its step time, its peaks and what nvidia-smi shows."""

import json
import os
import statistics
import sys
import time

import torch

from turns import used_on_device, wait_for_the_gpu
from vramcast.workloads.catalogue import find_workload
from vramcast.workloads.options import Options
from vramcast.workloads.training import Trainer

WARM_UP_STEPS = 3
TIMED_STEPS = 7


name, _, amp, batch = sys.argv[1:]
options = Options(int(batch), amp=amp)
workload = find_workload(name)(options)
import torch._dynamo  # noqa: E402  the optimizer imports it, which would lengthen the turn

wait_for_the_gpu()
traced = "VRAMCAST_RUN" in os.environ
trainer = Trainer(workload, options)
# Weights that were never written may hold NaNs, and the scaler would then skip every step.
for parameter in workload.model.parameters():
    torch.nn.init.normal_(parameter, std=0.02)
if amp == "fp16":
    trainer.scaler = torch.amp.GradScaler(init_scale=2**-10)
seconds = []
for _ in range(WARM_UP_STEPS + TIMED_STEPS):
    start = time.perf_counter()
    trainer.step()
    torch.cuda.synchronize()
    seconds.append(time.perf_counter() - start)
figures = {
    "step_ms": statistics.median(seconds[WARM_UP_STEPS:]) * 1000,
    "peak_allocated_bytes": torch.cuda.max_memory_allocated(),
    "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
    "nvidia_smi_bytes": None if traced else used_on_device() - int(os.environ["GPU_IDLE"]),
}
print(json.dumps(figures))
