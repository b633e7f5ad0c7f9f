"""What tests/gpu/run does. It needs nothing but PyTorch, and the packages of the models."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from event_comparison import compare_events
from reference_models import WORKLOADS
from turns import used_on_device

HERE = Path(__file__).resolve().parent
PACKAGES = {"torchvision": "torchvision", "hf": "transformers", "yolov3": "torch"}
SMALL_BATCH = 16
# With so little work for the GPU, the host sets the pace, and the tracer's cost shows in full.
HOST_BOUND = "torchvision:resnet50 --amp fp16"
OVERHEAD_AIM = 0.05


class Machine:
    """Runs vramcast and the programs beside this file."""

    def __init__(self, prefix, results, scratch):
        self.results, self.scratch = results, scratch
        self._vramcast = prefix / "bin/vramcast"
        self._env = {**os.environ, "VRAMCAST_PYTHON": sys.executable, "VRAMCAST_GPU": ""}
        self._env["GPU_TURN"] = str(scratch / "turn")
        self._env["GPU_IDLE"] = str(used_on_device())
        packages = Path(importlib.util.find_spec("torch").origin).parents[1]
        self._env.setdefault("VRAMCAST_CUDNN", str(packages / "nvidia/cudnn/lib/libcudnn.so.9"))

    def run(self, *command, expect=(0,)):
        done = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, env=self._env, cwd=HERE
        )
        if done.returncode not in expect:
            raise RuntimeError(f"exit code {done.returncode}: {done.stderr[-1500:]}")
        return done.stdout

    def vramcast(self, *arguments):
        return self.run(self._vramcast, *arguments, expect=(0, 1))

    def trace(self, path, flags, *program):
        # By the names that any machine has, since a trace stores its command.
        python = Path(sys.executable)
        self._env["PATH"] = f"{python.parent}:{os.environ['PATH']}"
        command = ["--", python.name, *program]
        return self.vramcast("trace", "run", "-o", path, "--steps", "all", *flags, *command)

    def info(self, trace):
        return json.loads(self.vramcast("trace", "info", trace, "--json"))

    def simulate(self, trace, *flags):
        return json.loads(self.vramcast("simulate", trace, *flags, "--json"))["results"][0]


def last_json(output):
    return json.loads(output.splitlines()[-1])


def peaks(answer):
    return answer["peak_allocated_bytes"], answer["peak_reserved_bytes"]


def usual_batch(machine, gpu, workload):
    """The largest power of two that takes at most half of the card."""
    small = machine.scratch / f"{workload}.vtrace"
    machine.vramcast("trace", "run", *workload.split(), "--bs", 4, "--gpu", gpu, "-o", small)
    largest = machine.simulate(small, "--max-batch")["max_batch"]
    return 1 << max((largest // 2).bit_length() - 1, 0)


def compare_workload(machine, gpu, workload, batch):
    batch = batch or usual_batch(machine, gpu, workload)
    name = f"{workload.rpartition(':')[2].replace(' --amp ', '-')}-bs{batch}"
    real, virtual = (machine.results / f"{name}.{kind}.vtrace" for kind in ("real", "virtual"))
    program = ["timed_workload.py", *workload.split(), batch]
    machine.trace(virtual, ["--bs", batch, "--gpu", gpu], *program)
    predicted = machine.simulate(virtual)
    with ThreadPoolExecutor() as pool:
        untraced = pool.submit(machine.run, sys.executable, *program)
        traced = last_json(machine.trace(real, ["--bs", batch], *program))
    untraced = last_json(untraced.result())
    recorded = machine.info(real)
    row = {
        "name": name,
        **compare_events(*(machine.vramcast("trace", "events", one) for one in (real, virtual))),
        "untraced": untraced,
        "virtual_peaks": peaks(predicted),
        "predicted_device_bytes": predicted["peak_device_bytes"],
        "predicted_range_bytes": predicted["range_bytes"],
        "predicted_step_ms": predicted["step_ms"],
        "step_kernel_ms": recorded["step_kernel_ms"],
        "traced_step_ms": traced["step_ms"],
    }
    low, high = predicted["range_bytes"]
    checks = {
        "the events differ": row["differing_events"] == 0,
        "tracing moved the peaks": peaks(recorded) == peaks(untraced),
        "the replay misses the real peaks": peaks(machine.simulate(real)) == peaks(recorded),
        "nvidia-smi is out of the range": low <= untraced["nvidia_smi_bytes"] <= high,
        "kernel times are missing": bool(row["step_kernel_ms"]),
    }
    row["failures"] = [failure for failure, passed in checks.items() if not passed]
    return row


def compare_library_calls(machine, gpu):
    """The virtual device works these workspaces out by rules, which must not fall short."""
    real = last_json(machine.run(sys.executable, "library_calls.py"))
    trace = machine.scratch / "library-calls.vtrace"
    virtual = last_json(machine.trace(trace, ["--gpu", gpu], "library_calls.py"))
    failures = [f"{name} takes more on the GPU" for name in real if virtual[name] < real[name]]
    return {"name": "library calls", "real": real, "virtual": virtual, "failures": failures}


def attempt(compare, *arguments):
    try:
        return compare(*arguments)
    except RuntimeError as error:
        return {
            "name": arguments[2] if arguments[2:] else "library calls",
            "failures": [str(error)],
        }


def show(row):
    print(row["name"])
    if "events" in row:
        untraced = row["untraced"]
        overhead = row["traced_step_ms"] / untraced["step_ms"] - 1
        allocated, reserved = (
            virtual / real - 1
            for virtual, real in zip(row["virtual_peaks"], peaks(untraced), strict=True)
        )
        device = row["predicted_device_bytes"] / max(untraced["nvidia_smi_bytes"], 1) - 1
        print(
            f"  {row['differing_events']} of {row['events']} events differ; "
            f"{row['same_workspaces']} of {row['convolutions']} workspaces are the same\n"
            f"  predicted: allocated {allocated:+.2%}, reserved {reserved:+.2%}, "
            f"nvidia-smi {device:+.2%}\n"
            f"  step {untraced['step_ms']:.1f} ms, kernels {row['step_kernel_ms'] or 0:.1f} ms; "
            f"tracing adds {overhead:.1%}{' (over the aim)' if overhead > OVERHEAD_AIM else ''}"
        )
        for line in row["first_differences"][:4]:
            print(f"    {line}")
    for failure in row["failures"]:
        print(f"  FAILED: {failure}")


def identify(machine):
    """Also compiles the probe, before many programs wait for it."""
    trace = machine.scratch / "first.vtrace"
    machine.trace(trace, [], "-c", "import torch; torch.ones(1, device='cuda')")
    first = machine.info(trace)
    if first["virtual"]:
        sys.exit("there is no GPU here that CUDA can use; `vramcast doctor` says more")
    return {key: first[key] for key in ("gpu", "pytorch", "cuda", "cudnn")}


def main():
    parser = argparse.ArgumentParser(prog="tests/gpu/run")
    parser.add_argument("prefix", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("results", type=Path, nargs="?", default=Path("gpu-results"))
    parser.add_argument("--only", default="", help="the workloads whose names hold this")
    parser.add_argument("--gpu", help="the virtual card, for a GPU that is not in the catalogue")
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    cases = [(workload, None) for workload in WORKLOADS] + [(HOST_BOUND, SMALL_BATCH)]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        machine = Machine(given.prefix, given.results.resolve(), Path(scratch))
        report = identify(machine)
        print(report, flush=True)
        gpu = given.gpu or report["gpu"]
        description = pool.submit(machine.run, sys.executable, "cudnn_device.py")
        rows = [pool.submit(attempt, compare_library_calls, machine, gpu)]
        for workload, batch in cases:
            package = PACKAGES[workload.split()[0].partition(":")[0]]
            if importlib.util.find_spec(package) is None:
                print(f"{workload} is left out: it needs {package}")
            elif given.only in workload:
                rows.append(pool.submit(attempt, compare_workload, machine, gpu, workload, batch))
        report["results"] = []
        for row in rows:
            report["results"].append(row.result())
            show(row.result())
            (given.results / "figures.json").write_text(json.dumps(report, indent=1) + "\n")
        (given.results / "cudnn-device.json").write_text(description.result())
    failed = sum(bool(row["failures"]) for row in report["results"])
    print(f"{failed} of {len(rows)} failed; the traces and figures are in {given.results}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
