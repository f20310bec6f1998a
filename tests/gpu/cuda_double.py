"""Once preloaded, host memory passes for one GPU's, and what torch is asked is printed."""

import contextlib
import types

import numpy as np
import torch


def as_tensor(memory):
    holder = types.SimpleNamespace(__array_interface__=memory.__cuda_array_interface__)
    return torch.from_numpy(np.asarray(holder))


@contextlib.contextmanager
def stream(external):
    print("enter", *external)
    yield
    print("leave")


torch.as_tensor = as_tensor
torch.Tensor.get_device = lambda tensor: 0
torch.cuda.device_count = lambda: 1
torch.cuda.stream = stream
torch.cuda.ExternalStream = lambda pointer, device: (pointer, device)
torch.cuda.current_stream = lambda index: types.SimpleNamespace(synchronize=lambda: print("wait"))
