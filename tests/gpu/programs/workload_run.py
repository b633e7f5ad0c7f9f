"""A built-in workload with weights that can be trained, from flags like those of `trace run`."""

import argparse

import torch

import vramcast
from vramcast.workloads.catalogue import find_workload
from vramcast.workloads.options import Options
from vramcast.workloads.training import make_trainer


def parser():
    flags = argparse.ArgumentParser()
    flags.add_argument("name")
    for flag in ("--bs", "--seq", "--lora"):
        flags.add_argument(flag, type=int)
    for flag, default in (("--amp", "off"), ("--dtype", "fp32"), ("--cuda-graphs", "off")):
        flags.add_argument(flag, default=default)
    for flag in ("--optimizer", "--compile", "--plan"):
        flags.add_argument(flag)
    flags.add_argument("--benchmark", action="store_true")
    return flags


def build(given, batch):
    """On the host. It imports all that the steps will need, so that a turn on the GPU is short."""
    import torch._dynamo  # noqa: F401

    options = Options(
        batch,
        sequence=given.seq,
        amp=given.amp,
        optimizer=given.optimizer,
        graphs=given.cuda_graphs,
        dtype=given.dtype,
        lora=given.lora,
    )
    return find_workload(given.name)(options), options


def trainer_of(given, workload, options):
    torch.backends.cudnn.benchmark = given.benchmark
    trainer = make_trainer(workload, options)
    # Weights that were never written may hold NaNs, and the scaler would then skip every step.
    for parameter in workload.model.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    if given.amp == "fp16":
        trainer.scaler = torch.amp.GradScaler(init_scale=2**-10)
    if given.plan:
        vramcast.apply(workload.model, given.plan)
    if given.compile:
        workload.model.compile(mode=given.compile)
    return trainer
