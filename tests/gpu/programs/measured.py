"""Runs any program, untraced, and then prints its peaks and the time between its steps.

Usage: measured.py alone|shared|BYTES PROGRAM [ARGUMENT ...]

BYTES is the most that the allocator may reserve.
"""

import itertools
import json
import runpy
import statistics
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from turns import used_by_this_process, wait_for_the_gpu

share, sys.argv = sys.argv[1], sys.argv[2:]
is_alone = share == "alone"
sys.path[0] = str(Path(sys.argv[0]).parent)
marks = []


def mark_step(*_):
    marks.append(torch.cuda.Event(enable_timing=True))
    marks[-1].record()


torch.cuda._lazy_call(lambda: wait_for_the_gpu(is_alone))
if is_alone:
    register_optimizer_step_post_hook(mark_step)
if share.isdigit():
    whole = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(int(share) / whole, 1.0))
try:
    kept = runpy.run_path(sys.argv[0], run_name="__main__")
except torch.OutOfMemoryError as error:
    print(f"\n{json.dumps({'error': str(error)[:300]})}")
    sys.exit()
torch.cuda.synchronize()
times = [start.elapsed_time(end) for start, end in itertools.pairwise(marks)]
used = used_by_this_process()
outside = used and used - torch.cuda.memory_reserved()
figures = {
    "step_ms": statistics.median(times) if times else None,
    "peak_allocated_bytes": torch.cuda.max_memory_allocated(),
    "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
    "outside_bytes": outside,
    "nvidia_smi_bytes": outside and outside + torch.cuda.max_memory_reserved(),
}
print(f"\n{json.dumps(figures)}")
