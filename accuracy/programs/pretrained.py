"""What the fine-tuning programs share: a model with no weights, and PyTorch's own counters."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch


@contextmanager
def folder_with(config: dict[str, Any]) -> Iterator[str]:
    """On the virtual device, that is all that from_pretrained() needs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        yield folder


def print_counters(**others: int) -> None:
    """In bytes, as a line of JSON. The peaks are those since the program last reset them."""
    counters = {
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
        "allocated": torch.cuda.memory_allocated(),
    }
    print(json.dumps(counters | others), flush=True)
