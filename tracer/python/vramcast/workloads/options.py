"""The flags of a built-in workload."""

from __future__ import annotations

from dataclasses import dataclass

from vramcast import launcher


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the workload."""

    batch: int
    size: int | None = None
    sequence: int | None = None
    amp: str = "off"
    optimizer: str | None = None
    parallel: str | None = None
    accumulate: int = 1  # `batch` is one of this many parts
    graphs: str = "off"
    dtype: str = "fp32"
    lora: int | None = None
    quantize: str | None = None
    fuses_loss: bool = False
    offloads: bool = False
    tensor_parts: int = 1
    stages: int = 1

    @property
    def stage(self) -> int:
        """This rank's, as job/layout.h numbers them."""
        return launcher.rank() * self.stages // max(launcher.world(), 1)

    def image_size(self, default: int) -> int:
        """For a workload that takes images."""
        if self.sequence is not None:
            launcher.refuse("--seq is for language models; this workload takes images, and --size")
        return self.size or default

    def sequence_length(self, default: int) -> int:
        """For a workload that takes tokens."""
        if self.size is not None:
            launcher.refuse("--size is for image models; this workload takes tokens, and --seq")
        return self.sequence or default
