"""Holds 20 GiB outside PyTorch's allocator. Argument: how."""

import ctypes as c
import sys
import threading

import torch

model = torch.nn.Linear(8, 8).cuda()
cuda, size, address = c.CDLL(None), c.c_size_t(20 << 30), c.c_void_p()


def allocate():
    assert cuda.cudaMalloc(c.byref(address), size) == 0


if sys.argv[1] == "main":
    allocate()
elif sys.argv[1] == "thread":
    threading.Thread(target=allocate).start()
elif sys.argv[1] == "async":
    cuda.cudaMallocAsync(c.byref(address), size, None), cuda.cudaGetLastError()
else:
    handle, kind, zero = c.c_uint64(), (c.c_int * 8)(1, 0, 1, 0), c.c_size_t(0)
    assert cuda.cuMemCreate(c.byref(handle), size, kind, zero) == 0
    assert cuda.cuMemAddressReserve(c.byref(address), size, zero, zero, zero) == 0
    assert cuda.cuMemMap(address, size, zero, handle, zero) == 0
    assert cuda.cuMemRelease(handle) == 0
optimizer = torch.optim.SGD(model.parameters())
for _ in range(3):
    model(torch.ones(4, 8, device="cuda")).sum().backward()
    optimizer.step()
