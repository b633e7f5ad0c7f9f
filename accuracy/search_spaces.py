"""Holds the choice of `vramcast search` against a run of every configuration.

The configurations are listed here, by no code of the search's.
"""

import concurrent.futures
import itertools
import json
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from real_runs import BIN, ROOT, WORKERS, Ran, answer, enforced

PROGRAMS = ROOT / "accuracy/programs/search"
# They are made up, in the rough order of what such cards are rented for.
PRICES = {"t4": 0.35, "l4": 0.7, "a10": 0.9, "4080": 0.5, "4090": 0.7, "l40s": 1.3}
PRICES |= {"a100-40gb": 1.5, "h100": 2.9}


class Space(NamedTuple):
    """`fixed` is in the search and in each run, and `flags` in the search alone."""

    name: str
    cards: str
    worlds: tuple[int, ...]
    flags: str
    fixed: str

    def ways(self, world: int) -> Iterator[str]:
        """The flags of each run on that many GPUs."""
        words = shlex.split(self.flags)
        given = dict(zip(words[::2], words[1::2], strict=False))
        axes: list[list[str]] = []
        if "--bs" in given:
            axes.append([f"--bs {one}" for one in given["--bs"].split(",")])
        else:
            axes.append(list(self._cuts(int(given["--global-batch"]) // world)))
        if "--over" in given:
            name, _, values = given["--over"].partition("=")
            own = [int(one) for one in values.split(",")]
            splits = [f"--tp {one}" for one in own if world % one == 0]
            axes.append(splits if name == "tp" else [f"--scale {name}={one}" for one in own])
        if world > 1:
            is_open = "--parallel" not in given and " -- " not in f" {self.fixed}"
            hows = ["", "--parallel fsdp"] if is_open else [""]
            hows = [f"--parallel {given['--parallel']}"] if "--parallel" in given else hows
            axes.append([f"--world {world} {one}" for one in hows])
        if "--no-remedies" not in words:
            axes += [["", "--fused-loss"], ["", "--gradient-checkpointing"]]
        return map(" ".join, itertools.product(*axes))

    def _cuts(self, batch: int) -> Iterator[str]:
        yield f"--bs {batch}"
        for parts in (one for one in range(2, batch + 1) if batch % one == 0):
            if "sft_lora" in self.fixed:
                yield f"--bs {batch} --micro-batch {batch // parts}"
            else:
                yield f"--bs {batch} --accumulate {parts} --cut-validation"


SPACES = (
    Space(
        "detection: YOLOv3 at 608 pixels",
        "t4,l4,a10,a100-40gb,h100",
        (1, 2, 4, 8),
        "--bs 8,16,24,32,48,96 --parallel ddp --no-remedies",
        "--size 608 --amp fp16 yolov3",
    ),
    Space(
        "a vision transformer: ViT-L/16 at 384 pixels",
        "4080,l4,a10,a100-40gb",
        (1, 2, 4, 8),
        "--global-batch 32 --no-remedies",
        "--amp bf16 timm:vit_large_patch16_384",
    ),
    Space(
        "SFT with LoRA: 1B under a Trainer, with remedies",
        "4080,l4,4090,a100-40gb,h100",
        (1,),
        "--global-batch 16",
        "-- python sft_lora.py 1 {bs} 4096",
    ),
    Space(
        "FSDP with tensor parallelism: Llama 3.2 1B",
        "a10,a100-40gb,l40s",
        (4, 8, 16),
        "--bs 1,2,3,4 --over tp=1,2,4,8 --parallel fsdp --no-remedies",
        "--seq 4096 --amp bf16 hf:llama3.2-1b",
    ),
    Space(
        "diffusion: a U-Net",
        "t4,l4,4090,a100-40gb",
        (1,),
        "--bs 16,32,64,128,256 --over pixels=64,96,128,192,256 --no-remedies",
        "-- python diffusion.py {bs} {pixels}",
    ),
    Space(
        "a text encoder with its own DDP, and validation",
        "4080,l4,a100-40gb,h100",
        (1, 2, 4, 8),
        "--global-batch 128 --no-remedies",
        "-- python encoder.py {bs}",
    ),
)


class Configuration(NamedTuple):
    """One that was run."""

    gpu: str
    world: int
    ran: Ran

    def loss(self, best: str) -> tuple[int, float]:
        """What `--best` makes smallest."""
        cost = 1 if best == "time" else PRICES[self.gpu] * self.world
        return self.world if best == "gpus" else 0, cost / self.ran.rate


class Judged(NamedTuple):
    """`excess` is the share by which the choice is slower or dearer than the best."""

    space: Space
    best: str
    configurations: int
    fitting: int
    runs: int
    choice: str
    really_fits: bool
    excess: float


def exhaust(space: Space) -> list[Configuration]:
    """Runs them all."""

    def run(job: tuple[str, int, str]) -> Configuration:
        gpu, world, way = job
        return Configuration(
            gpu, world, enforced(PROGRAMS, shlex.split(f"--gpu {gpu} {way} {space.fixed}"))
        )

    jobs = [
        (gpu, world, way)
        for gpu in space.cards.split(",")
        for world in space.worlds
        for way in space.ways(world)
    ]
    with concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(run, jobs))


def run_option(folder: Path, option: Any, *flags: str) -> Ran:
    """By its own `trace_command`."""
    words = shlex.split(option["trace_command"])
    start = words.index("trace")
    settings = dict(one.split("=", 1) for one in words[:start])
    with tempfile.NamedTemporaryFile("w", suffix=".json") as plan:
        json.dump(option["plan"], plan)
        plan.flush()
        own = [plan.name if one == "plan.json" else one for one in words[start + 3 :]]
        return enforced(folder, [*flags, *own], **settings)


def judge(space: Space, everything: list[Configuration], best: str) -> Judged:
    """One search."""
    prices = ",".join(f"{one}={PRICES[one]}" for one in space.cards.split(","))
    worlds = ",".join(map(str, space.worlds))
    flags = f"--gpu {space.cards} --world {worlds} --price {prices} --best {best} {space.flags}"
    found = answer(
        PROGRAMS, BIN / "vramcast", "search", "--json", *shlex.split(f"{flags} {space.fixed}")
    )
    option = found["options"][0]
    own = Configuration(option["gpu"], option["world"], run_option(PROGRAMS, option))
    fitting = [one for one in everything if one.ran.fits]
    gpus, least = min(one.loss(best) for one in fitting)
    is_comparable = own.ran.fits and own.loss(best)[0] == gpus
    choice = [f"{own.world} x {own.gpu}", f"batch {option['batch']}", *option["changes"]]
    choice += [f"tp {value}" for name, value in option["sizes"].items() if name == "tp"]
    return Judged(
        space,
        best,
        len(everything),
        len(fitting),
        found["runs"],
        ", ".join(choice),
        own.ran.fits and option["confirmed"],
        own.loss(best)[1] / least - 1 if is_comparable else float("inf"),
    )
