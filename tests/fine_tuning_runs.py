"""Traces the programs of tests/fine_tuning/programs on folders that hold no weights."""

import json

from bare_models import write_model
from harness import PYTHON, ROOT, trace_command

PROGRAMS = ROOT / "tests/fine_tuning/programs"
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "bfloat16"}
MIXTURE = {
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
}


def fine_tune(folder, program, settings=None, flags="", sizes=None, **options):
    """Returns the trace. `sizes` are changes to the small model's configuration."""
    model = write_model(folder / "model", **sizes or {})
    command = [PYTHON, PROGRAMS / program, model, json.dumps(settings or {})]
    return trace_command(folder, flags, *command, **options).trace
