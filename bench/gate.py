"""What `vramcast check` costs on a suite of 50 torchvision and timm models."""

import json
from pathlib import Path
from typing import NamedTuple

from measuring import AFRESH, BIN, Run, measure, report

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


class _Checked(NamedTuple):
    run: Run
    jobs: int
    failures: int
    baseline: str

    def cost(self) -> str:
        run = self.run
        return f"{run.seconds:.0f} s, {run.cpu_seconds:.0f} s of CPU, {run.peak_bytes >> 20} MiB"


def _check(folder: str, *flags: str, **env: str) -> _Checked:
    command: list[str | Path] = [BIN / "vramcast", "check", "--json", "--update", *flags]
    run = measure(command, folder, expect=(0, 1), **env)
    jobs = json.loads(run.output)["jobs"]
    failed = [job for job in jobs if not job["passed"]]
    for job in failed:
        print(job["name"], job["reasons"])
    return _Checked(run, len(jobs), len(failed), Path(folder, "vramcast.baseline.toml").read_text())


def gate_speed(folder: str) -> list[bool]:
    """The suite once, which caches cuDNN's answers; then forked, afresh, and one shard of it.

    None of the later ones may change the baseline.
    """
    names = [f"torchvision:{one}" for one in TORCHVISION.split()]
    names += [f"timm:{one}" for one in TIMM.split()]
    suite = DEFAULTS + "".join(f'\n[[job]]\nworkload = "{name}"\n' for name in names)
    Path(folder, "vramcast.toml").write_text(suite)

    first = _check(folder)
    print(f"the baseline has {len(first.baseline) >> 10} KiB")
    met = [report(f"check, {first.jobs} models", first.cost(), "all pass", not first.failures)]

    def again(how: str, *flags: str, **env: str) -> float:
        checked = _check(folder, *flags, **env)
        is_same = checked.baseline == first.baseline and not checked.failures
        met.append(report(f"check, {checked.jobs} {how}", checked.cost(), "the same", is_same))
        return checked.run.cpu_seconds

    forked, fresh = again("again"), again("afresh", **AFRESH)
    again("as a shard", "--shard", "1/10")
    figure = f"{fresh:.0f} / {forked:.0f} s = {fresh / forked:.1f}"
    return [*met, report("check, fresh / forked", figure, "at least 3", fresh >= 3 * forked)]
