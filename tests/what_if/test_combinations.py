"""Seeded combinations of what-ifs on nearly full cards, against the real changes on such cards."""

import random
from typing import NamedTuple

import pytest

from harness import MIB, run, simulate, sweep
from what_if_errors import WHAT_IF_MODELS, traced_with

COMBINATIONS = 20
FROZEN = dict(
    zip(
        WHAT_IF_MODELS,
        (
            "stem,stages.[01]",
            "conv1,bn1,layer1",
            "features.[0-2]",
            "conv_proj,*.encoder_layer_[0-3]",
            "transformer.h.[0-3]",
            "model.embed_tokens,model.layers.0",
        ),
        strict=True,
    )
)
# A card's capacity, as a share of the smallest that the changed program is predicted to run in.
TIGHTNESS = (0.6, 1.4)
# The batch size is the largest that runs in this much, so that the cards are of real sizes.
JOB_SIZES = ("12GiB", "24GiB", "40GiB")


def combination(seed):
    """The model, its traced precision, the flags, the settings, a job's size and the tightness."""
    draw = random.Random(seed)
    model = WHAT_IF_MODELS[seed % len(WHAT_IF_MODELS)]
    traced = draw.choice(["off", "fp16"])
    choices = {
        "--amp": ["bf16", "fp16" if traced == "off" else "off"],
        "--checkpoint": ["every:1", "every:2", "sqrt"],
        "--freeze": [FROZEN[model]],
        "--optimizer": ["sgd", "sgd-momentum", "adam:single", "adamw:fused"],
        "--accumulate": ["2", "4"],
        "--cuda-graphs": ["whole", "split", "alternate"],
        "--parallel": ["ddp", "fsdp", "dp"],
    }
    changes = {
        flag: draw.choice(choices[flag]) for flag in draw.sample(list(choices), draw.randint(2, 4))
    }
    if "--parallel" in changes:
        changes["--world"] = "2"
        if "--cuda-graphs" in changes:  # only DDP, and only around the graphs
            changes |= {"--parallel": "ddp", "--cuda-graphs": "split"}
    if model == "yolov3" and changes.get("--cuda-graphs") == "whole":  # its loss cannot be captured
        changes["--cuda-graphs"] = "split"
    changes["--gpu"] = draw.choice(["a100-40gb", "4090", "h100"])
    settings = draw.choice(["", "", "expandable_segments:True", "max_split_size_mb:256"])
    flags = [word for pair in changes.items() for word in pair]
    return model, traced, flags, settings, draw.choice(JOB_SIZES), draw.uniform(*TIGHTNESS)


def really_fits(folder, job, share):
    trace = folder / "real.vtrace"
    result = run(
        *("trace", "run", "-o", trace, job.model, *job.flags, "--enforce"),
        *("--memory", job.capacity(share)),
        expect=(0, 3),
        env={"PYTORCH_CUDA_ALLOC_CONF": job.settings},
    )
    assert result.returncode == 0 or "out of memory" in result.stderr, result.stderr
    return result.returncode == 0


class Job(NamedTuple):
    model: str
    flags: list  # of `trace run`
    settings: str
    question: list  # for `simulate`
    least: int  # the smallest capacity at which it is predicted to run
    tightness: float

    def capacity(self, share):
        return int(self.least * share) // MIB * MIB

    def verdict(self):
        return simulate(*self.question, "--memory", self.capacity(self.tightness))["verdict"]


def job_of(traces, seed):
    model, amp, flags, settings, size, tightness = combination(seed)
    base = (traced_with(traces, model, f"--amp {amp}"), "--alloc-conf", settings)
    flags += ["--bs", simulate(*base, *flags, "--memory", size, "--max-batch")["max_batch"]]
    roomy = simulate(*base, *flags, "--memory", "1TiB")
    least = roomy["capacity_bytes"] - roomy["margin_bytes"]
    whole = flags if "--amp" in flags else [*flags, "--amp", amp]
    return Job(model, whole, settings, [*base, *flags], least, tightness)


@pytest.mark.parametrize("seed", range(COMBINATIONS))
def test_no_verdict_is_wrong(traces, full, tmp_path, seed):
    if not full and seed % 9 != 1:
        pytest.skip("only with --full")
    job = job_of(traces, seed)
    fits = really_fits(tmp_path, job, job.tightness)
    assert job.verdict() != ("oom" if fits else "fits")
    # Far inside any `close`: no verdict's allowance is needed to make this one right. A job can
    # fail just above a capacity at which it runs, since it flushes elsewhere. So must the replay.
    replayed = simulate(*job.question, "--memory", job.capacity(1.01))
    assert really_fits(tmp_path, job, 1.01) == (replayed["oom"] is None)


@pytest.mark.xfail(strict=True, reason="`close` is common here: docs/exactness.md says why")
def test_close_is_rare(traces, full):
    if not full:
        pytest.skip("only with --full")
    jobs = [job_of(traces, seed) for seed in range(COMBINATIONS)]
    drawn = [job.verdict() for job in jobs].count("close")
    low, high = TIGHTNESS
    shares = [low + (high - low) * (i + 0.5) / 20 for i in range(20)]
    spread = [
        result["verdict"]
        for job in jobs
        for result in sweep(
            *job.question, "--memory", ",".join(str(job.capacity(one)) for one in shares)
        )
    ]
    print(f"| `close` | {drawn} of {len(jobs)} | {spread.count('close')} of {len(spread)} spread |")
    assert drawn < COMBINATIONS / 5
