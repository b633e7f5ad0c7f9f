"""Finds the batch at which a workload really runs out of memory, beside a neighbour on the card.

It prints whether each batch that it tried ran. Each try is a forked process with a fresh context.
"""

import json
import multiprocessing
import os
import sys
import time

import torch
import workload_run

from turns import used_since_idle, wait_for_the_gpu, wait_until_used_is

STEPS = 3
RAN_OUT = 3  # an exit code
PRECISION = 0.01

flags = workload_run.parser()
for flag in ("--taken", "--safe"):
    flags.add_argument(flag, type=int, required=True)
given = flags.parse_args()
fork = multiprocessing.get_context("fork")


def hold_memory(ready):
    torch.cuda.synchronize()
    _held = torch.empty(given.taken - used_since_idle(), dtype=torch.uint8, device="cuda")
    ready.set()
    time.sleep(3600)


def train(batch):
    try:
        trainer = workload_run.trainer_of(given, *workload_run.build(given, batch))
        for _ in range(STEPS):
            trainer.step()
        torch.cuda.synchronize()
    except RuntimeError as error:
        print(f"batch {batch}: {str(error)[:200]}", file=sys.stderr, flush=True)
        if any(sign in str(error) for sign in ("out of memory", "ALLOC_FAILED", "unable to find")):
            os._exit(RAN_OUT)
        raise


def runs(batch):
    if batch not in tried:
        wait_until_used_is(given.taken)
        process = fork.Process(target=train, args=[batch])
        process.start()
        process.join()
        assert process.exitcode in (0, RAN_OUT), process.exitcode
        tried[batch] = process.exitcode == 0
    return tried[batch]


torch.set_num_threads(1)  # OpenMP's threads do not outlive a fork
workload_run.build(given, 1)
wait_for_the_gpu()
if given.taken:
    ready = fork.Event()
    fork.Process(target=hold_memory, args=[ready], daemon=True).start()
    assert ready.wait(60)
tried = {}
runs(given.safe)
unit = max(round(given.bs * PRECISION), 1)
low = high = given.bs
stride = unit
while runs(high):
    low, high, stride = high, high + stride, 2 * stride
while low > 1 and not runs(low):
    low, high, stride = max(low - stride, 1), low, 2 * stride
while high - low > unit:
    middle = (low + high) // 2
    low, high = (middle, high) if runs(middle) else (low, middle)
print(json.dumps(sorted(tried.items())))
