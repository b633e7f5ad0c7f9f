"""What `vramcast check` costs on a suite of 50 torchvision and timm models."""

import json
import os
import resource
from pathlib import Path

from measuring import BIN, measure, report

TORCHVISION = """
    alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3
    maxvit_t mnasnet1_0 mobilenet_v2 mobilenet_v3_large regnet_x_8gf regnet_y_1_6gf resnet18
    resnet50 resnet152 resnext50_32x4d shufflenet_v2_x1_0 squeezenet1_1 swin_t swin_v2_t vgg16
    vit_b_16 vit_l_32 wide_resnet50_2
"""
TIMM = """
    beit_base_patch16_224 coat_lite_mini convmixer_768_32 convnextv2_tiny cspdarknet53
    deit_small_patch16_224 dla102 dm_nfnet_f0 dpn68 ese_vovnet39b fbnetc_100 ghostnet_100
    gmlp_s16_224 lcnet_050 mixer_b16_224 mixnet_m mobilevit_s pit_s_224 poolformer_s24 repvgg_a2
    res2net101_26w_4s resnest50d rexnet_100 seresnet50 xception41
"""
DEFAULTS = """
[defaults]
bs = 32
amp = "bf16"
gpu = "a100-80gb"

[[defaults.config]]

[[defaults.config]]
gpu = "a100-40gb"
bs = 64
"""


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _check(folder: str, *flags: str) -> tuple[str, list[dict[str, object]], str]:
    """What it cost, its jobs, and the baseline after it."""
    before = _cpu_seconds()
    run = measure([BIN / "vramcast", "check", "--json", *flags], folder, expect=(0, 1))
    cost = (
        f"{run.seconds:.0f} s, {_cpu_seconds() - before:.0f} s of CPU, {run.peak_bytes >> 20} MiB"
    )
    return cost, json.loads(run.output)["jobs"], Path(folder, "vramcast.baseline.toml").read_text()


def gate_speed(folder: str) -> list[bool]:
    """The whole suite once, and then one shard again, which must change nothing."""
    names = [f"torchvision:{one}" for one in TORCHVISION.split()]
    names += [f"timm:{one}" for one in TIMM.split()]
    suite = DEFAULTS + "".join(f'\n[[job]]\nworkload = "{name}"\n' for name in names)
    Path(folder, "vramcast.toml").write_text(suite)

    cost, jobs, baseline = _check(folder, "--update")
    failed = [job for job in jobs if not job["passed"]]
    for job in failed:
        print(job["name"], job["reasons"])
    print(f"the baseline has {len(baseline) >> 10} KiB; the load is {os.getloadavg()[1]:.1f}")
    met = report(
        f"check, {len(jobs) - len(failed)} of {len(jobs)} models", cost, "all pass", not failed
    )
    cost, jobs, again = _check(folder, "--update", "--shard", "1/10")
    is_same = again == baseline and all(job["passed"] for job in jobs)
    return [met, report(f"check, {len(jobs)} of them again", cost, "the same", is_same)]
