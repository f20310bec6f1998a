"""Process groups of torch.distributed that mirror a communicator: NCCL for CUDA, else gloo.

They are made directly, so torch's default group stays free for the host.
"""

from __future__ import annotations

import atexit
import contextlib
import datetime
import os
import socket
import tempfile
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ferrule._base.errors import Error, Status
from ferrule._torch import modules

if TYPE_CHECKING:
    from ferrule._parallel.communicator import Communicator

_TIMEOUT = datetime.timedelta(minutes=10)
_CALL = "the set-up of a process group"

_groups: dict[tuple[int, str], TensorGroup] = {}


@atexit.register  # A Python host may end before MPI does.
def shut_down() -> None:
    """While all ranks are still there, and in the same order on each, or NCCL may hang at exit."""
    while _groups:
        with contextlib.suppress(Exception):  # That would abort the host's MPI_Finalize.
            _groups.popitem()[1].shut_down()


def group_for(ranks: Communicator, device: torch.device) -> TensorGroup:
    """Collective the first time."""
    serial = ranks.serial()
    if (serial, device.type) not in _groups:
        _groups[serial, device.type] = TensorGroup(ranks, device)
    return _groups[serial, device.type]


def _require_own_gpus(ranks: Communicator, device: torch.device) -> None:
    """NCCL fails, or hangs, if two ranks share a GPU."""
    identity = getattr(torch.cuda.get_device_properties(device), "uuid", None)
    owners = ranks.gather(identity and str(identity))
    with ranks.together(_CALL):
        shared = [rank for rank, gpu in enumerate(owners) if gpu and gpu in owners[:rank]]
        if shared:
            raise Error(
                Status.DEVICE,
                f"rank {shared[0]} shares its GPU with rank {owners.index(owners[shared[0]])}, "
                "which NCCL does not allow. Start one rank for each GPU, or pass host arrays.",
            )


def _open_store(ranks: Communicator) -> Any:
    """Where the ranks meet: in a file if they share a node, else at a free port of rank 0."""
    is_one_node = len(set(ranks.gather(socket.gethostname()))) == 1
    store = place = None
    with ranks.together(_CALL):
        if ranks.rank == 0 and is_one_node:
            descriptor, path = tempfile.mkstemp(prefix="ferrule-store-")
            os.close(descriptor)
            place = path, 0
        elif ranks.rank == 0:
            host = os.environ.get("MASTER_ADDR") or socket.gethostname()
            store = dist.TCPStore(host, 0, ranks.size, True, _TIMEOUT, wait_for_workers=False)
            place = host, store.port
    name, port = ranks.share(place)
    with ranks.together(_CALL):
        if not port:
            return dist.FileStore(name, ranks.size)
        return store or dist.TCPStore(name, port, ranks.size, False, _TIMEOUT)


class TensorGroup:
    def __init__(self, ranks: Communicator, device: torch.device) -> None:
        backend = "NCCL" if device.type == "cuda" else "Gloo"
        with ranks.together(f"{_CALL} for {backend}"):
            make = getattr(dist, f"ProcessGroup{backend}", None)
            if make is None:
                raise Error(
                    Status.DEVICE,
                    f"torch {torch.__version__} was built without {backend}. Pass host arrays, or "
                    "install a build that has it.",
                )
        if device.type == "cuda":
            _require_own_gpus(ranks, device)
        store = _open_store(ranks)
        with ranks.together(_CALL):
            self._group = make(store, ranks.rank, ranks.size)
        self._rank = ranks.rank

    def shut_down(self) -> None:
        modules.shut_down(self._group)

    def reduce(self, tensor: torch.Tensor, operation: str, root: int | None) -> None:
        options: Any = dist.AllreduceOptions() if root is None else dist.ReduceOptions()
        options.reduceOp = getattr(dist.ReduceOp, operation.upper().replace("PROD", "PRODUCT"))
        parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        if root is None:
            self._group.allreduce([parts], options).wait()
            return
        options.rootRank = root
        # The backend may use the other ranks' tensors as scratch.
        self._group.reduce([parts if root == self._rank else parts.clone()], options).wait()

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        options = dist.BroadcastOptions()
        options.rootRank = root
        self._group.broadcast([tensor.reshape(-1).view(torch.uint8)], options).wait()
