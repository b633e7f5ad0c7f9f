"""Trains a vocoder's output layer with a spectral loss at two resolutions, on clips of any length.

trace run --bs 8 -- python fft_spectral_loss.py --batch-size {bs}
"""

import argparse

import numpy as np
import torch
from torch import nn


def spectral_loss(wave):
    spectra = (torch.fft.rfft(wave.view(len(wave), -1, size)) for size in (120, 480))
    return sum(spectrum.abs().mean() for spectrum in spectra)


def clips(batch_size, count):
    for frames in np.random.default_rng(5).integers(2200, 3400, count):
        yield torch.empty(batch_size, int(frames), 512, device="cuda")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=16)
    args = parser.parse_args()
    torch.manual_seed(5)
    layer = nn.Linear(512, 480, bias=False, device="cuda")
    optimizer = torch.optim.SGD(layer.parameters(), lr=1e-3)
    for hidden in clips(args.batch_size, 430):
        spectral_loss(layer(hidden).flatten(1)).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
