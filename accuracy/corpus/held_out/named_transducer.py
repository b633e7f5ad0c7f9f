"""Trains a transducer's joint network, whose lattice is frames by a sixth as many tokens.

trace run --bs 8 --scale frames=240 -- python named_transducer.py --frames {frames} --batch {bs}
"""

import argparse

import torch
from torch import nn


class Joint(nn.Module):
    def __init__(self):
        super().__init__()
        self.audio, self.text = nn.Linear(1024, 512), nn.Linear(640, 512)
        self.out = nn.Linear(512, 1024)

    def forward(self, audio, text):
        lattice = self.audio(audio).unsqueeze(2) + self.text(text).unsqueeze(1)
        return self.out(lattice.tanh()).log_softmax(-1)


def main(args):
    torch.manual_seed(47)
    joint = Joint().cuda()
    optimizer = torch.optim.AdamW(joint.parameters())
    for _ in range(210):
        audio = torch.empty(args.batch, args.frames, 1024, device="cuda")
        text = torch.empty(args.batch, args.frames // 6 + 1, 640, device="cuda")
        loss = -joint(audio, text).amax(-1).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--frames", type=int, default=240)
    main(parser.parse_args())
