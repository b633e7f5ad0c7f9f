"""Trains a BERT language model under Accelerate, on texts that are padded batch by batch.

trace run --bs 32 -- python worst_accelerate_padding.py {bs}
"""

import random
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForMaskedLM


def collate(texts):
    tokens = pad_sequence(texts, batch_first=True)
    return {"input_ids": tokens, "labels": tokens.masked_fill(tokens == 0, -100)}


def main():
    set_seed(9)
    accelerator = Accelerator(mixed_precision="fp16")
    lengths = [min(512, int(24 * random.paretovariate(2.9))) for _ in range(4200)]
    texts = torch.randint(1, 30522, (sum(lengths),)).split(lengths)
    loader = DataLoader(texts, int(sys.argv[1]), shuffle=True, collate_fn=collate)
    with accelerator.device:
        model = BertForMaskedLM(BertConfig(num_hidden_layers=1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for batch in loader:
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
