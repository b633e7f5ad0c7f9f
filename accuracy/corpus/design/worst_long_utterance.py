"""Trains on utterances of long-tailed lengths, each batch padded to its longest.

trace run --bs 32 -- python worst_long_utterance.py {bs}
"""

import random
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Utterances(Dataset):
    def __init__(self, count):
        draw = random.Random(5)
        self.items = [
            (int(draw.lognormvariate(5.6, 0.55)) + 20, draw.randrange(40)) for _ in range(count)
        ]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def collate(items):
    frames, speakers = zip(*items, strict=True)
    return max(frames), torch.tensor(speakers)


def main():
    generator = torch.manual_seed(5)
    loader = DataLoader(
        Utterances(9000),
        int(sys.argv[1]),
        shuffle=True,
        collate_fn=collate,
        num_workers=2,
        generator=generator,
    )
    with torch.device("cuda"):
        model = nn.Sequential(nn.Linear(80, 4096), nn.GELU(), nn.Linear(4096, 40))
    optimizer = torch.optim.AdamW(model.parameters())
    for frames, speakers in loader:
        mels = torch.empty(len(speakers), frames, 80, device="cuda")
        nn.functional.cross_entropy(model(mels).mean(1), speakers.cuda()).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
