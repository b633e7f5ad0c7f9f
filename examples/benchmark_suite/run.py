"""Times a model's training step, eager and optimized. Usage: python run.py MODEL"""

import argparse
import importlib
import time

import torch

from benchmarks.model import BenchmarkModel

ROUNDS = 2


def timed_step(model: BenchmarkModel, optimized: bool) -> float:
    """In seconds."""
    start = time.perf_counter()
    model.train(optimized)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    """Prints the best time of each kind of step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder in benchmarks/models")
    parser.add_argument("--bs", type=int, help="in place of the model's DEFAULT_TRAIN_BSIZE")
    parser.add_argument("--cuda-graphs", action="store_true", help="in the optimized steps")
    parser.add_argument("--eager-first", action="store_true", help="do not take turns")
    arguments = parser.parse_args()
    module = importlib.import_module(f"benchmarks.models.{arguments.model}")
    model = module.Model(arguments.bs, arguments.cuda_graphs)

    # By taking turns, both kinds meet any drift in the GPU's speed alike.
    kinds = [False, True] * ROUNDS
    times: dict[bool, list[float]] = {False: [], True: []}
    for optimized in sorted(kinds) if arguments.eager_first else kinds:
        times[optimized].append(timed_step(model, optimized))
    print(f"eager {min(times[False]):.3f} s, optimized {min(times[True]):.3f} s")


if __name__ == "__main__":
    main()
