"""Trains a video classifier for some epochs, and validates at the same batch size after each.

trace run --bs 48 -- python steady_epochs_trainer.py -b {bs}
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader


class Trainer:
    def __init__(self, batch_size):
        with torch.device("cuda"):
            self.frames = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
            self.head = nn.Linear(768, 400)
        self.optimizer = torch.optim.AdamW([*self.frames.parameters(), *self.head.parameters()])
        self.train_loader = DataLoader(
            torch.randint(400, (2900,)).tolist(), batch_size, shuffle=True
        )
        self.val_loader = DataLoader(torch.randint(400, (600,)).tolist(), batch_size)

    def loss(self, labels):
        patches = torch.empty(len(labels), 3136, 768, device="cuda")
        return nn.functional.cross_entropy(self.head(self.frames(patches).mean(1)), labels.cuda())

    def fit(self, epochs):
        for epoch in range(epochs):
            self.frames.train()
            for labels in self.train_loader:
                self.optimizer.zero_grad()
                self.loss(labels).backward()
                self.optimizer.step()
            self.frames.eval()
            with torch.no_grad():
                losses = [self.loss(labels).item() for labels in self.val_loader]
            print(epoch, sum(losses) / len(losses))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("-b", type=int, default=32)
    torch.manual_seed(3)
    Trainer(parser.parse_args().b).fit(epochs=5)
