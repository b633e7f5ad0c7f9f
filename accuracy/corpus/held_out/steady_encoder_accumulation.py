"""Trains a Transformer layer to classify documents, stepping once in three batches.

trace run --bs 64 -- python steady_encoder_accumulation.py --micro-batch {bs}
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--micro-batch", type=int, default=8)
    parser.add_argument("--accumulate", type=int, default=3)
    args = parser.parse_args()
    torch.manual_seed(32)
    with torch.device("cuda"):
        encoder = nn.TransformerEncoderLayer(1024, 16, 4096, activation="gelu", batch_first=True)
        model = nn.Sequential(encoder, nn.Linear(1024, 20))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    loader = DataLoader(torch.randint(20, (13000,)).tolist(), args.micro_batch, drop_last=True)
    for index, topics in enumerate(loader, 1):
        words = torch.empty(len(topics), 1024, 1024, device="cuda")
        loss = nn.functional.cross_entropy(model(words)[:, 0], topics.cuda())
        (loss / args.accumulate).backward()
        if index % args.accumulate == 0 or index == len(loader):
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    main()
