"""The models that accuracy is measured on, and the errors that the simulator states."""

from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[1]
STATED_ERRORS = tomllib.loads((ROOT / "simulator/rules.toml").read_text())["error"]

# EfficientNet-B0 has layers of 16 channels, as many as the batch that is traced.
MODELS = (
    "yolov3",
    "torchvision:resnet50",
    "torchvision:efficientnet_b0",
    "torchvision:vit_b_16",
    "hf:gpt2",
)
WORKLOADS = tuple(f"{model} --amp {amp}" for model in MODELS for amp in ("off", "fp16"))
TRACED_BATCH = 16

# Each model once, in alternating precisions.
SAMPLE_WORKLOADS = tuple(WORKLOADS[2 * i + i % 2] for i in range(len(MODELS)))
