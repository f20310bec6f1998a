"""Once preloaded, the world has a process group that says when it is shut down."""

import ctypes

import torch

from ferrule._parallel import tensor_groups
from ferrule._parallel.communicator import Communicator

MPI = ctypes.CDLL(None)
WORLD = 0  # in Open MPI


class Group:
    def __init__(self, store, rank, size):
        pass

    def shutdown(self):
        has_ended = ctypes.c_int()
        MPI.MPI_Finalized(ctypes.byref(has_ended))
        print("shut down, MPI finalised:", bool(has_ended), flush=True)


torch.distributed.ProcessGroupNCCL = Group
torch.cuda.get_device_properties = lambda device: None
tensor_groups.group_for(Communicator(WORLD), torch.device("cuda:0"))
