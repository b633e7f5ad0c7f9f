"""One workload three times: traced on the GPU, traced on the virtual device, and untraced."""

import functools
from concurrent.futures import ThreadPoolExecutor

from machine import errors, failures, is_under_top_of_range, last_json, peaks, prediction

from event_comparison import compare_events

LLAMA = "hf:llama3.2-1b --dtype bf16 --seq 1024 --bs 2"
EAGER = {
    "resnet50-fp16": "torchvision:resnet50 --amp fp16 --bs 256",
    "resnet50-off": "torchvision:resnet50 --bs 128",
    "efficientnet_b0-fp16": "torchvision:efficientnet_b0 --amp fp16 --bs 256",
    "efficientnet_b0-off": "torchvision:efficientnet_b0 --bs 128",
    "vit_b_16-bf16": "torchvision:vit_b_16 --amp bf16 --bs 128",
    "yolov3-fp16": "yolov3 --amp fp16 --bs 32",
    "gpt2-off": "hf:gpt2 --bs 4",
    "gpt2-fp16": "hf:gpt2 --amp fp16 --bs 8",
    "llama": LLAMA,
    "llama-graphs": f"{LLAMA} --cuda-graphs whole",
    "resnet50-graphs": "torchvision:resnet50 --amp bf16 --bs 32 --cuda-graphs whole",
}
COMPILED = {
    "llama-compiled": f"{LLAMA} --compile default",
    "gpt2-compiled": "hf:gpt2 --amp bf16 --bs 8 --compile default",
    "gpt2-reduce-overhead": "hf:gpt2 --amp bf16 --bs 4 --compile reduce-overhead",
    "resnet50-compiled": "torchvision:resnet50 --amp bf16 --bs 128 --compile default",
    "vit_b_16-compiled": "torchvision:vit_b_16 --amp bf16 --bs 128 --compile default",
}
BENCHMARKED = {
    "resnet50-benchmark": "torchvision:resnet50 --amp fp16 --bs 128 --benchmark",
    "yolov3-benchmark": "yolov3 --bs 16 --benchmark",
}


def compare(machine, part, name, workload):
    real, virtual = (machine.results / f"{part}/{name}.{one}.vtrace" for one in ("real", "virtual"))
    program = ["timed_workload.py", *workload.split()]
    flags = ["--steps", "all", "--bs", program[program.index("--bs") + 1]]
    with ThreadPoolExecutor() as pool:
        twin = pool.submit(machine.trace, virtual, [*flags, "--gpu", machine.gpu], *program)
        cold = machine.untraced(*program, "--beside-others") if "--compile" in program else None
        untraced = pool.submit(machine.untraced, *program)
        traced = last_json(machine.trace(real, flags, *program))
    twin.result()
    untraced, recorded = untraced.result(), machine.info(real)
    predicted = prediction(machine.simulate(virtual))
    events = compare_events(*(machine.vramcast("trace", "events", one) for one in (real, virtual)))
    checks = {
        "the replay misses the real peak": peaks(machine.simulate(real))[1] == peaks(recorded)[1],
        "nvidia-smi is over the range": is_under_top_of_range(
            untraced["nvidia_smi_bytes"], predicted
        ),
        "kernel times are missing": bool(recorded["step_kernel_ms"]),
    }
    if name in EAGER:  # the others choose kernels by timing them
        checks["the events differ"] = events["differing_events"] == 0
        checks["tracing moved the peaks"] = peaks(recorded) == peaks(untraced)
    return {
        "workload": workload,
        **events,
        "untraced": untraced,
        "first_run_peaks": cold and peaks(cold),
        "predicted": predicted,
        "step_kernel_ms": recorded["step_kernel_ms"],
        "traced_step_ms": traced["step_ms"],
        "summary": f"{events['differing_events']} of {events['events']} events differ; "
        + errors(predicted, untraced),
        "failures": failures(checks),
    }


def cases_of(part, workloads):
    return lambda machine: {
        name: functools.partial(compare, machine, part, name, workload)
        for name, workload in workloads.items()
    }
