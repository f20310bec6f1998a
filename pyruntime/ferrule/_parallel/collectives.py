"""Reduce and broadcast on a device's tensors, once capi/api/collectives.c has checked the call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ferrule._parallel.communicator import Communicator
from ferrule._values import cuda
from ferrule._values.arrays import dtype_name, is_real

if TYPE_CHECKING:
    import torch

# NCCL lacks the second, and arithmetic on the third. The first is added up as on the host.
_REDUCED_AS = {"float16": "float32", "int16": "int32", "bool": "uint8"}


def reduce(ranks: Communicator, tensor: torch.Tensor, operation: str, root: int | None) -> None:
    """`root` is None for an all-reduce."""
    import torch

    with ranks.together("a reduction on a device") as ballot:
        dtype = dtype_name(tensor.dtype)
        wide = tensor.contiguous().to(getattr(torch, _REDUCED_AS.get(dtype, dtype)))
        # NCCL does not say whether a NaN survives these.
        may_lose = operation in ("min", "max") and is_real(tensor)
        ballot.votes = may_lose and bool(wide.isnan().any()), 0
    lost = wide.isnan().to(torch.uint8) if ballot.votes[0] else None
    ranks.reduce(wide, operation, root)
    if lost is not None:
        ranks.reduce(lost, "max", root)
    if root in (None, ranks.rank):
        if lost is not None:
            wide[lost != 0] = float("nan")
        if wide is not tensor:
            tensor[...] = wide
    _finish(tensor)


def broadcast(ranks: Communicator, tensor: torch.Tensor, root: int) -> None:
    with ranks.together("a broadcast on a device"):
        buffer = tensor.contiguous()
    ranks.broadcast(buffer, root)
    if buffer is not tensor and root != ranks.rank:
        tensor[...] = buffer
    _finish(tensor)


def _finish(tensor: torch.Tensor) -> None:
    if tensor.is_cuda:
        cuda.wait_unless_queued(tensor)
