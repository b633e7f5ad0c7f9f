"""Pretrains a one-block language model with gradient accumulation and clipping.

trace run --bs 8 -- python steady_gpt_accumulation.py {bs}
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, WIDTH, CONTEXT, ACCUMULATE = 50304, 1024, 256, 2


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(x).unflatten(2, (3, 16, 64)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.down(F.gelu(self.up(x)))
        return F.linear(x, self.embed.weight)


torch.manual_seed(1337)
batch = int(sys.argv[1])
corpus = torch.randint(VOCABULARY, (200_000,)).unfold(0, CONTEXT + 1, 1)
with torch.device("cuda"):
    model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, fused=True)
iteration = 0
while iteration < 100:
    for _ in range(ACCUMULATE):
        rows = corpus[torch.randint(len(corpus), (batch,))].cuda()
        loss = F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
        (loss / ACCUMULATE).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    iteration += 1
