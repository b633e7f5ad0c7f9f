"""A trainer moves its model off the GPU after each fold but leaves the optimizer's state there.

Report: https://github.com/Lightning-AI/pytorch-lightning/pull/8490
The merged fix moves the optimizer's state to the CPU at teardown as well.
"""

import sys

import torch
from torch import nn
from torchvision.models import resnet18

FIXED = "fixed" in sys.argv


class Trainer:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.optimizer = torch.optim.Adam(model.parameters())

    def fit(self, steps: int) -> None:
        self.model.cuda()
        for _ in range(steps):
            images = torch.randn(16, 3, 224, 224, device="cuda")
            labels = torch.randint(10, (16,), device="cuda")
            nn.functional.cross_entropy(self.model(images), labels).backward()
            self.optimizer.step()  # cause
            self.optimizer.zero_grad()
        self.teardown()

    def teardown(self) -> None:
        self.model.cpu()
        if FIXED:
            for state in self.optimizer.state.values():
                state.update({name: value.cpu() for name, value in state.items()})


folds = []
for _ in range(5):
    trainer = Trainer(resnet18(weights=None, num_classes=10))
    trainer.fit(2)
    folds.append(trainer)  # cause
print("folds trained:", len(folds))
