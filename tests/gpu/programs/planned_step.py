"""Prints the time and the peak of one of the planners' models. Others may compile meanwhile."""

import argparse
import json
import time

import pytorch_planners
import torch

import vramcast
from turns import IS_VIRTUAL, keep_others_from_timing

flags = argparse.ArgumentParser()
for flag in ("name", "batch", "--plan", "--ilp"):
    flags.add_argument(flag)
flags.add_argument("--budget", type=float, help="compiles the model; 1 is the default")
given = flags.parse_args()
workload, trainer = pytorch_planners.built(given.name, given.batch)
for parameter in workload.model.parameters():
    torch.nn.init.normal_(parameter, std=0.02)
if given.plan:
    vramcast.apply(workload.model, given.plan)
if given.ilp:
    pytorch_planners.follow(workload.model, given.ilp)
if given.budget is not None:
    torch._functorch.config.activation_memory_budget = given.budget
    torch._functorch.config.force_non_lazy_backward_lowering = True  # while it holds little
    workload.model.compile()
batch = tuple(one.cuda() for one in workload.next_batch())
trainer._next_batch = lambda: setattr(trainer, "_batch", batch)  # the upload is not what is timed


def seconds_of_a_step():
    for _ in range(30):
        try:
            start = time.perf_counter()
            trainer.step()
            torch.cuda.synchronize()
            return time.perf_counter() - start
        except torch.OutOfMemoryError:
            pass
        torch.cuda.empty_cache()
        time.sleep(1)
    raise RuntimeError("the others leave no room")


if given.budget is not None:
    seconds_of_a_step()
    torch.cuda.empty_cache()
keep_others_from_timing()
seconds_of_a_step()
torch.cuda.reset_peak_memory_stats()
least = min(seconds_of_a_step() for _ in range(2 if IS_VIRTUAL else 6))
print(
    json.dumps({"step_ms": least * 1e3, "peak_allocated_bytes": torch.cuda.max_memory_allocated()})
)
