"""The part of `vramcast doctor` that needs Python: a line for each check, of status, name, text."""

from __future__ import annotations

import platform
import sys

from vramcast import launcher, requirements, spare_cudnn


def report(status: str, name: str, text: str) -> None:
    """cli/doctor.cpp reads this."""
    print(status, name, " ".join(text.split()), sep="\t", flush=True)


def check_cudnn(version: tuple[int, int, int]) -> None:
    """Only the virtual device minds its age."""
    name = ".".join(map(str, version))
    if version[:2] >= requirements.FIRST_DEVICELESS_CUDNN:
        report("ok", "cudnn", name)
    elif version[0] == 9 and (spare := spare_cudnn.find_spare()):
        report("note", "cudnn", f"{name} needs a GPU, so the virtual device loads {spare} instead")
    else:
        advice = (
            "`pip install --upgrade nvidia-cudnn-cu12`, or name a libcudnn.so.9 in VRAMCAST_CUDNN"
        )
        report("problem", "cudnn", f"convolutions need 9.8 or later, not {name}: {advice}")


def main() -> None:
    """Stops at a problem that makes the later checks pointless."""
    report("ok", "python", f"{platform.python_version()} at {sys.executable}")
    try:
        import torch
    except (ImportError, OSError) as error:
        advice = "`pip install torch`, or name your own interpreter with --python"
        return report("problem", "pytorch", f"it cannot be imported ({error}): {advice}")
    if problem := requirements.pytorch_problem(torch.__version__, torch.version.cuda):
        return report("problem", "pytorch", problem)
    found = f"{torch.__version__}, for CUDA {torch.version.cuda}"
    if requirements.release_of(torch.__version__) > requirements.NEWEST_TESTED_PYTORCH:
        report("note", "pytorch", f"{found}, is newer than any that vramcast was tested with")
    else:
        report("ok", "pytorch", found)
    check_cudnn(torch._C._cudnn.getRuntimeVersion())

    from vramcast import probe_build

    try:
        report("ok", "compiler", f"the probe is compiled, in {probe_build.build().parent}")
    except launcher.Refusal as refusal:
        report("problem", "compiler", refusal.reason)
    return None


if __name__ == "__main__":
    main()
