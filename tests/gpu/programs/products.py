"""Prints the time of matrix products in bf16, FP8 and int8, in microseconds."""

import json

import torch

from turns import wait_for_the_gpu

SHAPES = [
    (rows, inner, columns)
    for rows in (256, 2048, 16384)
    for inner, columns in ((1024, 1024), (2048, 8192), (4096, 4096), (14336, 4096))
]
REPEATS = 20


def microseconds(call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            call()
    graph.replay()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return round(start.elapsed_time(end) * 1000 / REPEATS, 2)


def times(rows, inner, columns):
    left, right = (torch.randn(one, inner, device="cuda").bfloat16() for one in (rows, columns))
    fp8 = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn).t()
    int8 = (left * 30).char(), (right * 30).char().t()
    one = torch.ones((), device="cuda")
    by_row = one.expand(rows, 1).clone(), one.expand(1, columns).clone()
    calls = {"bf16": lambda: left @ right.t(), "int8": lambda: torch._int_mm(*int8)}
    if torch.cuda.get_device_capability() >= (8, 9):
        calls["fp8"] = lambda: torch._scaled_mm(*fp8, one, one, out_dtype=torch.bfloat16)
        calls["fp8_rowwise"] = lambda: torch._scaled_mm(*fp8, *by_row, out_dtype=torch.bfloat16)
    return {"shape": [rows, inner, columns]} | {name: microseconds(calls[name]) for name in calls}


wait_for_the_gpu()
print(json.dumps([times(*shape) for shape in SHAPES]))
