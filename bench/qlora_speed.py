"""What a verdict on an 8B QLoRA script costs, against the script's own imports, in CPU time."""

import json
from pathlib import Path

from measuring import BIN, ROOT, measure, report

MOST_RATIO = 2
CONFIG = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
SCRIPT: list[str | Path] = [BIN / "python", ROOT / "bench/qlora.py"]


def qlora_speed(folder: str) -> list[bool]:
    """With default flags, for a plain loop and for a Trainer."""
    Path(folder, "llama").mkdir()
    Path(folder, "llama/config.json").write_text(json.dumps(CONFIG))
    trace: list[str | Path] = [BIN / "trace", "run", "--gpu", "4090", "-o", "qlora.vtrace", "--"]
    measure([*SCRIPT, "imports"], folder)  # for the caches
    imports = measure([*SCRIPT, "imports"], folder).cpu_seconds
    met = []
    for kind in ("loop", "trainer"):
        seconds = measure([*trace, *SCRIPT, kind], folder, USE_HUB_KERNELS="0").cpu_seconds
        figure = f"{seconds:.1f} / {imports:.1f} s = {seconds / imports:.2f}"
        is_met = seconds <= MOST_RATIO * imports
        met.append(
            report(f"8B QLoRA / its imports, {kind}", figure, f"at most {MOST_RATIO}", is_met)
        )
    return met
