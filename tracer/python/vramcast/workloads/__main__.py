"""Trains a built-in workload for a few steps."""

from __future__ import annotations

import argparse
import sys

from vramcast import launcher
from vramcast.workloads.catalogue import find_workload
from vramcast.workloads.options import Options


def main() -> None:
    """The launcher has checked the flags' values."""
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    for flag in ("--bs", "--steps", "--size", "--seq", "--lora"):
        parser.add_argument(flag, type=int)
    parser.add_argument("--amp", default="off")
    parser.add_argument("--dtype", default="fp32")
    for flag in ("--optimizer", "--parallel", "--quantize", "--fused-loss", "--offload"):
        parser.add_argument(flag)
    for flag in ("--accumulate", "--tp", "--pp"):
        parser.add_argument(flag, type=int, default=1)
    parser.add_argument("--cuda-graphs", default="off")
    given = parser.parse_args()
    options = Options(
        -(-given.bs // given.accumulate),
        given.size,
        given.seq,
        given.amp,
        given.optimizer,
        given.parallel,
        given.accumulate,
        given.cuda_graphs,
        given.dtype,
        given.lora,
        given.quantize,
        fuses_loss=bool(given.fused_loss),
        offloads=bool(given.offload),
        tensor_parts=given.tp,
        stages=given.pp,
    )
    build = find_workload(given.name)
    try:
        from vramcast.workloads.training import make_trainer

        workload = build(options)
    except ModuleNotFoundError as error:
        launcher.refuse(
            f"{given.name} needs the package {error.name}, which {sys.executable} lacks; "
            "install it there, or name another Python in VRAMCAST_PYTHON"
        )
    trainer = make_trainer(workload, options)
    for _ in range(given.steps):
        trainer.step()


if __name__ == "__main__":
    main()
