"""A Lightning job that trains and validates: lightning_jobs.py KIND BATCH.

With `power` or `binsearch` for the batch, it only prints what Lightning's finder gives.
"""

import random
import sys
from collections.abc import Iterator
from typing import Any

import lightning
import torch
import torchvision
from lightning.pytorch.tuner.tuning import Tuner
from torch import Tensor, nn
from torch.utils.data import DataLoader

BATCHES = 12  # in an epoch, at any batch size

kind, wanted = sys.argv[1:]


class Batches(torch.utils.data.IterableDataset[Tensor]):
    """Images, or texts that are padded to the longest of their batch."""

    def __init__(self, batch: int, pixels: int) -> None:
        self._batch, self._pixels = batch, pixels

    def __iter__(self) -> Iterator[Tensor]:
        lengths = [256 + 256 * step // (BATCHES - 1) for step in range(BATCHES)]
        random.Random(0).shuffle(lengths)
        for length in lengths:
            if kind == "text":
                yield torch.zeros(self._batch, length, dtype=torch.int64)
            else:
                yield torch.empty(self._batch, 3, self._pixels, self._pixels)


class Job(lightning.LightningModule):
    """A ResNet; a ViT; a segmenter that validates on whole images; or a text encoder."""

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.net: nn.Module
        if kind == "text":
            layers = [nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True) for _ in range(6)]
            self.net = nn.Sequential(nn.Embedding(30000, 768), *layers)
        elif kind == "segmenter":
            self.net = torchvision.models.segmentation.lraspp_mobilenet_v3_large(
                weights_backbone=None
            )
        else:
            self.net = torchvision.models.get_model(kind)

    def _loss(self, batch: Tensor) -> Any:
        output = self.net(batch)
        return (output["out"] if kind == "segmenter" else output).logsumexp(1).mean()

    def training_step(self, batch: Tensor) -> Any:
        return self._loss(batch)

    def validation_step(self, batch: Tensor) -> Any:
        return self._loss(batch)

    def train_dataloader(self) -> Any:
        return DataLoader(Batches(self.batch_size, 224), batch_size=None)

    def val_dataloader(self) -> Any:
        pixels = 768 if kind == "segmenter" else 224
        return DataLoader(Batches(self.batch_size, pixels), batch_size=None)

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(
    max_epochs=2, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
if wanted.isdigit():
    trainer.fit(Job(int(wanted)))
else:
    print("found", Tuner(trainer).scale_batch_size(Job(2), mode=wanted))
