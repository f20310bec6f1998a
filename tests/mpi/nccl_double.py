"""Once preloaded, the world has a process group that says when it is shut down."""

import torch

from ferrule._parallel import library, tensor_groups
from ferrule._parallel.communicator import Communicator

MPI = library.require_mpi()


class Group:
    def __init__(self, store, rank, size):
        pass

    def shutdown(self):
        print("shut down, MPI finalised:", MPI.Is_finalized(), flush=True)


torch.distributed.ProcessGroupNCCL = Group
torch.cuda.get_device_properties = lambda device: None
tensor_groups.group_for(Communicator(MPI.COMM_WORLD.py2f()), torch.device("cuda:0"))
