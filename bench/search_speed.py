"""What `vramcast search` costs, on a fine-tune and on a cluster."""

import json
from pathlib import Path

from measuring import BIN, ROOT, measure, report

MOST_TRACES = 3
MOST_SECONDS = 120
SEARCH: list[str | Path] = [BIN / "vramcast", "search", "--json"]
LORA = ROOT / "accuracy/programs/search/sft_lora.py"
CLUSTER = (
    "hf:llama3-70b --seq 8192 --gpu a100-80gb,h100,h200 --world 8,16,32,64,128,256 "
    "--over tp=1,2,4,8 --over pp=1,2,4,8,16"
)


def _longest_sequence(folder: str) -> list[bool]:
    program: list[str | Path] = [
        "--scale",
        "seq=1024",
        "--",
        BIN / "python",
        LORA,
        "8",
        "1",
        "{seq}",
    ]
    trace: list[str | Path] = [BIN / "trace", "run", "--gpu", "4090", "-o", "lora.vtrace"]
    measure([*trace, "--once", *program], folder, USE_HUB_KERNELS="0")  # for the caches
    once = measure([*trace, "--once", *program], folder, USE_HUB_KERNELS="0").cpu_seconds
    whole = measure([*trace, *program], folder, USE_HUB_KERNELS="0").cpu_seconds
    cards = ["--gpu", "3090,4090,l40s,a100-40gb,h100", "--max", "seq"]
    run = measure([*SEARCH, *cards, *program], folder, USE_HUB_KERNELS="0")
    ratio = run.cpu_seconds / whole
    figure = f"{run.cpu_seconds:.0f} / {whole:.0f} s = {ratio:.2f}; --once {once:.0f} s"
    figure += f"; {json.loads(run.output)['runs']} runs"
    return [
        report(
            "longest 8B LoRA sequence / a trace",
            figure,
            f"at most {MOST_TRACES}",
            ratio <= MOST_TRACES,
        )
    ]


def _cluster(folder: str, best: str) -> bool:
    run = measure([*SEARCH, *CLUSTER.split(), "--best", best], folder)
    found = json.loads(run.output)
    figure = f"{run.seconds:.0f} s; {found['runs']} runs for {found['set_ups']} set-ups"
    is_met = run.seconds < MOST_SECONDS and found["options"][0]["confirmed"]
    return report(f"70B on 8 to 256 GPUs, --best {best}", figure, "under 120 s", is_met)


def search_speed(folder: str) -> list[bool]:
    """The cluster's figures are wall time, and are for two cores."""
    return [*_longest_sequence(folder), _cluster(folder, "gpus"), _cluster(folder, "time")]
