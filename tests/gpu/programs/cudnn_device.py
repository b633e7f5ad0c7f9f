"""Prints the JSON in which cuDNN describes this machine's first GPU."""

import ctypes

import torch

from turns import wait_for_the_gpu

# From cudnn_graph.h.
DEVICEPROP_DESCRIPTOR = 38
DEVICEPROP_HANDLE, DEVICEPROP_JSON = 2701, 2702
TYPE_HANDLE, TYPE_CHAR = 0, 24

wait_for_the_gpu()
torch.zeros(1, device="cuda")
cudnn = ctypes.CDLL("libcudnn.so.9")
handle, descriptor = ctypes.c_void_p(), ctypes.c_void_p()
text, length = ctypes.create_string_buffer(1 << 16), ctypes.c_int64()
one, room = ctypes.c_int64(1), ctypes.c_int64(len(text))
statuses = [
    cudnn.cudnnCreate(ctypes.byref(handle)),
    cudnn.cudnnBackendCreateDescriptor(DEVICEPROP_DESCRIPTOR, ctypes.byref(descriptor)),
    cudnn.cudnnBackendSetAttribute(
        descriptor, DEVICEPROP_HANDLE, TYPE_HANDLE, one, ctypes.byref(handle)
    ),
    cudnn.cudnnBackendFinalize(descriptor),
    cudnn.cudnnBackendGetAttribute(
        descriptor, DEVICEPROP_JSON, TYPE_CHAR, room, ctypes.byref(length), text
    ),
]
assert not any(statuses), statuses
print(text.value.decode())
