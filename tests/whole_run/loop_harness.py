"""Traces a few lines of loops around a small model, to their end."""

import textwrap

START = """
import itertools, random
from torch.utils.data import DataLoader, Dataset, IterableDataset
model = nn.Sequential(*[nn.Linear(64, 64) for _ in range(4)]).cuda()
optimizer = torch.optim.SGD(model.parameters())
def train(rows=8):
    model(torch.empty(rows, 64, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
def late():
    torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
class Lengths(Dataset):
    def __init__(self, count, longest_at=-1):
        self.count, self.longest_at = count, longest_at
    def __len__(self):
        return self.count
    def __getitem__(self, index):
        return torch.zeros(4096 if index == self.longest_at else 8 + index % 5)
def padded(rows):
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)
"""


def traced(script, source, *flags, **options):
    program = script(START + textwrap.dedent(source))
    program.result = program.run("--once", *flags, whole=True, **options)
    return program
