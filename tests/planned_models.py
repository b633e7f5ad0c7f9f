"""The models that plans are measured on, each at a batch size whose peak is about 20 GiB."""

import json

from harness import PROGRAMS, PYTHON, answer

UNET = "unet"
BATCHES = {
    "yolov3": 36,
    "torchvision:resnet50": 200,
    "torchvision:efficientnet_b4": 30,
    UNET: 40,
    "torchvision:vit_b_16": 150,
    "hf:gpt2": 11,
}


def trace_of(traces, model, *flags, batch=None, **options):
    batch = batch or BATCHES[model]
    if model == UNET:
        return traces("", batch, *flags, "--", PYTHON, PROGRAMS / "unet.py", "{bs}", **options)
    return traces(model, batch, *flags, **options)


def plan_alone(trace, plan, *flags):
    """The option that needs nothing but a plan, which is written to `plan`; or None."""
    found = answer("advise", trace, "--same-results", *flags, expect=(0, 1))["options"]
    for option in found:
        if option["fits"] and len(option["changes"]) == bool(option["plan"]):
            plan.write_text(json.dumps(option["plan"]))
            return option
    return None


def needed(result):
    """The smallest capacity at which a trace replays."""
    return result["capacity_bytes"] - result["margin_bytes"]
