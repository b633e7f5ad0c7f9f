"""Trains a torchvision SqueezeNet in Lightning; a callback draws saliency maps now and then.

trace run --bs 32 -- python periodic_lightning_saliency.py {bs}
"""

import sys

import lightning as L
import torch
from torch.utils.data import DataLoader
from torchvision.models import squeezenet1_1


def images(count):
    return torch.empty(count, 3, 448, 448, device="cuda")


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = squeezenet1_1(weights=None, num_classes=12)

    def training_step(self, labels):
        return torch.nn.functional.cross_entropy(self.net(images(len(labels))), labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


class Saliency(L.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if trainer.global_step % 61 == 0:
            shown = images(trainer.train_dataloader.batch_size)
            both = torch.cat([shown, shown.flip(3)]).requires_grad_()
            (maps,) = torch.autograd.grad(module.net(both).amax(1).sum(), both)
            module.print("mean saliency", maps.abs().mean().item())


L.seed_everything(40)
loader = DataLoader(torch.randint(12, (9000,)).tolist(), int(sys.argv[1]), shuffle=True)
L.Trainer(
    max_steps=100,
    devices=1,
    callbacks=[Saliency()],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(Classifier(), loader)
