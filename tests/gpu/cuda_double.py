"""Once preloaded, host memory passes for one GPU's, and what torch is asked is printed."""

import contextlib
import types

import numpy as np
import torch

on_device = set()


def as_tensor(memory, device=None):
    """As before torch 2.5: it copies, unless it is told the device that the memory is on."""
    holder = types.SimpleNamespace(__array_interface__=memory.__cuda_array_interface__)
    tensor = torch.from_numpy(np.asarray(holder))
    if device != "cuda:0":
        return tensor.clone()
    on_device.add(tensor.data_ptr())
    return tensor


@contextlib.contextmanager
def stream(external):
    print("enter", *external)
    yield
    print("leave")


torch.as_tensor = as_tensor
torch.Tensor.is_cuda = property(lambda tensor: tensor.data_ptr() in on_device)
torch.Tensor.get_device = lambda tensor: 0
torch.cuda.device_count = lambda: 1
torch.cuda.stream = stream
torch.cuda.ExternalStream = lambda pointer, device: (pointer, device)
torch.cuda.current_stream = lambda index: types.SimpleNamespace(synchronize=lambda: print("wait"))
