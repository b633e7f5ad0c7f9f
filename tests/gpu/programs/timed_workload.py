"""Trains a built-in workload, and prints its step time, its peaks and what nvidia-smi shows."""

import json
import os
import statistics
import time

import torch
import workload_run

from turns import used_since_idle, wait_for_the_gpu

WARM_UP_STEPS = 3

flags = workload_run.parser()
flags.add_argument("--timed-steps", type=int, default=5)
flags.add_argument("--beside-others", action="store_true", help="only to fill the compiler's cache")
given = flags.parse_args()
workload, options = workload_run.build(given, given.bs)
wait_for_the_gpu(alone=not given.beside_others)
trainer = workload_run.trainer_of(given, workload, options)
is_traced = "VRAMCAST_RUN" in os.environ
seconds, used = [], [0]
for _ in range(WARM_UP_STEPS + given.timed_steps):
    start = time.perf_counter()
    trainer.step()
    torch.cuda.synchronize()
    seconds.append(time.perf_counter() - start)
    if not is_traced:
        used.append(used_since_idle())
figures = {
    "step_ms": statistics.median(seconds[WARM_UP_STEPS:]) * 1000,
    "peak_allocated_bytes": torch.cuda.max_memory_allocated(),
    "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
    "nvidia_smi_bytes": max(used),
}
print(json.dumps(figures))
