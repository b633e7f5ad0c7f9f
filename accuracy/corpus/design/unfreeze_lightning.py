"""Fine-tunes with Lightning, whose BackboneFinetuning callback thaws the backbone in epoch 5.

trace run --bs 48 -- python unfreeze_lightning.py {bs}
"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import BackboneFinetuning
from torch import nn
from torch.utils.data import DataLoader


class SlideClassifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            *(m for _ in range(4) for m in (nn.Linear(1024, 1024), nn.GELU()))
        )
        self.head = nn.Linear(1024, 6)

    def forward(self, tiles):
        return self.head(self.backbone(tiles).mean(1))

    def training_step(self, labels):
        tiles = torch.empty(len(labels), 3000, 1024, device=self.device)
        loss = nn.functional.cross_entropy(self(tiles), labels)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.head.parameters(), lr=1e-3)


lightning.seed_everything(21)
loader = DataLoader(torch.randint(6, (2100,)).tolist(), int(sys.argv[1]), shuffle=True)
trainer = lightning.Trainer(
    accelerator="gpu",
    devices=1,
    max_epochs=7,
    callbacks=[BackboneFinetuning(unfreeze_backbone_at_epoch=5)],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(SlideClassifier(), loader)
