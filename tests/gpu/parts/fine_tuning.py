"""A Trainer with real weights on the GPU, against its trace from a folder that has none."""

import functools
import importlib.util
import json

from machine import PROGRAMS, ROOT, errors, failures, is_under_top_of_range, prediction

TRAINER = ROOT / "tests/fine_tuning/programs/trainer.py"
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "bfloat16"}
CHECKPOINTING = {"gradient_checkpointing": True}
# With the package that each needs.
CASES = {
    "full": ("transformers", {}),
    "checkpointing": ("transformers", {"trainer": CHECKPOINTING}),
    "lora": ("peft", {"lora": 16}),
    "nf4": ("bitsandbytes", {"lora": 16, "bnb": NF4}),
    "int8": ("bitsandbytes", {"lora": 16, "bnb": {"load_in_8bit": True}}),
    "adam-8bit": ("bitsandbytes", {"trainer": {"optim": "adamw_bnb_8bit"}}),
    "liger": ("liger_kernel", {"trainer": {"use_liger_kernel": True}}),
}


def compare(machine, name, settings):
    trainer = settings.get("trainer", {}) | {"save_strategy": "no"}
    settings = json.dumps(settings | {"length": 2048, "trainer": trainer})
    trace, here = machine.results / f"fine-tuning/{name}.virtual.vtrace", machine.scratch
    flags = ["--gpu", machine.gpu, "--once", "--shareable"]
    machine.trace(trace, flags, TRAINER, "bare", settings, folder=here)
    measure = [PROGRAMS / "measured.py", "alone", TRAINER, "whole", settings]
    untraced = machine.untraced(*measure, folder=here)
    predicted = prediction(machine.simulate(trace))
    is_within = is_under_top_of_range(untraced["nvidia_smi_bytes"] or 0, predicted)
    return {
        "settings": settings,
        "untraced": untraced,
        "predicted": predicted,
        "summary": errors(predicted, untraced),
        "failures": failures({"nvidia-smi is over the range": is_within}),
    }


def cases(machine):
    machine.run(machine.python, PROGRAMS / "random_checkpoint.py", folder=machine.scratch)
    return {
        name: functools.partial(compare, machine, name, settings)
        for name, (package, settings) in CASES.items()
        if importlib.util.find_spec(package)
    }
