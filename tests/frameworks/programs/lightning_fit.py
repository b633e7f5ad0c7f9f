import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


data = torch.utils.data.TensorDataset(torch.randn(32, 1024), torch.randint(10, (32,)))
loader = torch.utils.data.DataLoader(data, batch_size=16)
callbacks = [EarlyStopping("loss", patience=1), ModelCheckpoint("models", save_last=True)]
trainer = lightning.Trainer(
    max_epochs=4, precision="16-mixed", callbacks=callbacks, enable_progress_bar=False
)
trainer.fit(Classifier(), loader, loader)
