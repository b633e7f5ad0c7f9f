"""Prints how much memory each of some calls into cuDNN, cuFFT, cuSOLVER and cuSPARSE takes."""

import json

import torch
from torch import fft, linalg, nn

from turns import wait_for_the_gpu


def random(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def positive_definite(*shape):
    return torch.eye(shape[-1], device="cuda").expand(shape) + 1


def recurrent(kind, steps, batch, *sizes, dtype=torch.float32, packed=False, **options):
    layer = kind(*sizes, **options, device="cuda", dtype=dtype)
    x = random(steps, batch, sizes[0], dtype=dtype)
    if packed:
        x = nn.utils.rnn.pack_padded_sequence(x, [steps - i for i in range(batch)])
    output = layer(x)[0]
    (output.data if packed and not isinstance(output, torch.Tensor) else output).sum().backward()


def ctc(steps, batch, classes, length, where, dtype):
    scores = random(steps, batch, classes, requires_grad=True).log_softmax(2)
    labels = (torch.arange(batch * length) % (classes - 1) + 1).to(where, dtype)
    lengths = [[steps] * batch, [length] * batch]
    if where == "cuda":
        lengths = [torch.tensor(one, dtype=dtype, device=where) for one in lengths]
    nn.functional.ctc_loss(scores, labels, *lengths).backward()


def batch_norm(*shape):
    x = random(*shape, dtype=torch.half).to(memory_format=torch.channels_last).requires_grad_()
    nn.BatchNorm2d(shape[1], device="cuda")(x).sum().backward()


def sparse(rows, count):
    at = torch.arange(count, device="cuda")
    indices = torch.stack([at % rows, at // rows * 7 % rows])
    return torch.sparse_coo_tensor(indices, random(count), (rows, rows), check_invariants=False)


CALLS = {
    "lstm": lambda: recurrent(nn.LSTM, 200, 32, 80, 320, 3, bidirectional=True),
    "lstm dropout": lambda: recurrent(nn.LSTM, 70, 40, 400, 1150, 2, dropout=0.3),
    "lstm half": lambda: recurrent(nn.LSTM, 60, 96, 512, 768, 4, dtype=torch.half),
    "lstm packed": lambda: recurrent(nn.LSTM, 90, 48, 200, 384, 2, packed=True),
    "lstm projected": lambda: recurrent(nn.LSTM, 80, 24, 160, 640, 2, proj_size=160),
    "gru": lambda: recurrent(nn.GRU, 300, 12, 64, 448, 2, bidirectional=True),
    "rnn": lambda: recurrent(nn.RNN, 150, 72, 96, 192, 4),
    "ctc cudnn": lambda: ctc(300, 24, 48, 30, "cpu", torch.int32),
    "ctc cudnn tensors": lambda: ctc(300, 24, 48, 30, "cuda", torch.int32),
    "ctc native": lambda: ctc(300, 24, 48, 30, "cuda", torch.int64),
    "batch norm channels last": lambda: batch_norm(48, 96, 40, 40),
    "fft": lambda: fft.fft(random(96, 2048)),
    "fft long": lambda: fft.rfft(random(12, 48000)),
    "fft prime": lambda: fft.fft(random(24, 4099)),
    "fft 2d": lambda: fft.irfft2(fft.rfft2(random(48, 96, 96))),
    "fft 3d": lambda: fft.fftn(random(6, 48, 48, 48), dim=(1, 2, 3)),
    "stft": lambda: torch.stft(random(8, 32000), 400, window=random(400), return_complex=True),
    "qr": lambda: linalg.qr(random(2304, 384)),
    "orthogonal": lambda: nn.init.orthogonal_(random(768, 768)),
    "svd": lambda: linalg.svd(random(768, 384), full_matrices=False),
    "svd batch": lambda: linalg.svd(random(200, 12, 12)),
    "eigh": lambda: linalg.eigh(positive_definite(768, 768)),
    "eigh batch": lambda: linalg.eigh(positive_definite(48, 24, 24)),
    "cholesky": lambda: linalg.cholesky(positive_definite(1536, 1536)),
    "cholesky batch": lambda: linalg.cholesky(positive_definite(48, 24, 24)),
    "solve": lambda: linalg.solve(positive_definite(768, 768), random(768, 48)),
    "inverse batch": lambda: linalg.inv(positive_definite(96, 6, 6)),
    "slogdet": lambda: linalg.slogdet(positive_definite(384, 384)),
    "lstsq": lambda: linalg.lstsq(random(1536, 96), random(1536, 6)),
    "sparse coo product": lambda: sparse(6000, 90000) @ random(6000, 96),
    "sparse csr product": lambda: sparse(6000, 90000).to_sparse_csr() @ random(6000, 96),
    "sparse csr vector": lambda: sparse(6000, 90000).to_sparse_csr() @ random(6000),
}


def rise_in_peak(call):
    call()  # what the first call leaves behind is not counted
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before


if __name__ == "__main__":
    wait_for_the_gpu()
    print(json.dumps({name: rise_in_peak(call) for name, call in CALLS.items()}))
