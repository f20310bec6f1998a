"""All-reduce, reduce and broadcast on the caller's arrays, whatever their strides."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._base.options import word
from ferrule._parallel.communicator import Ballot, Communicator
from ferrule._values import cuda
from ferrule._values.arrays import Value, dtype_name, is_real

_OPERATIONS: tuple[str, ...] = ("sum", "prod", "min", "max")
# MPI lacks the first, NCCL the second, and both lack arithmetic on the third.
_REDUCED_AS = {"float16": "float32", "int16": "int32", "bool": "uint8"}


def reduce(ranks: Communicator, value: Value, operation: str, root: int | None) -> None:
    """`root` is None for an all-reduce."""
    operation = word(operation)
    name = "all_reduce" if root is None else f"reduce to rank {root}"
    with ranks.together(f'{name} with "{operation}"') as ballot:
        _check_operation(value, operation)
        _enter(ranks, ballot, value, root)
        # Neither MPI nor NCCL says whether a NaN survives these.
        has_nan = operation in ("min", "max") and is_real(value) and bool((value != value).any())
        ballot.votes = ballot.votes[0], has_nan
    target = _in_agreed_order(value, ballot)
    buffer = _contiguous(target)
    lost = _as_type(buffer != buffer, "uint8") if ballot.votes[1] else None
    wide = _as_type(buffer, _REDUCED_AS.get(dtype_name(value.dtype)))
    ranks.reduce(wide, operation, root)
    if lost is not None:
        ranks.reduce(lost, "max", root)
    if root in (None, ranks.rank):
        if lost is not None:
            wide[lost != 0] = float("nan")
        if wide is not target:
            target[...] = wide
    _finish(value)


def broadcast(ranks: Communicator, value: Value, root: int) -> None:
    with ranks.together(f"broadcast from rank {root}") as ballot:
        _enter(ranks, ballot, value, root)
    target = _in_agreed_order(value, ballot)
    buffer = _contiguous(target)
    ranks.broadcast(buffer, root)
    if buffer is not target and root != ranks.rank:
        target[...] = buffer
    _finish(value)


def _finish(value: Value) -> None:
    if getattr(value, "is_cuda", False):
        cuda.wait_unless_queued(value)


def _check_operation(value: Value, operation: str) -> None:
    dtype = dtype_name(value.dtype)
    allowed = _OPERATIONS
    if operation not in allowed:
        raise Error(
            Status.ARGUMENT, f'there is no operation "{operation}". Use one of: {listing(allowed)}.'
        )
    if dtype == "bool":
        allowed = _OPERATIONS[2:]
    elif dtype.startswith("complex"):
        allowed = _OPERATIONS[: 2 if isinstance(value, np.ndarray) else 1]
    if operation not in allowed:
        raise Error(
            Status.DTYPE,
            f'"{operation}" does not apply to this {dtype} array. Use one of: {listing(allowed)}.',
        )


def _enter(ranks: Communicator, ballot: Ballot, value: Value, root: int | None) -> None:
    """Check this rank's arguments, and put on the ballot all that must match."""
    if root is not None and not 0 <= root < ranks.size:
        raise Error(
            Status.ARGUMENT,
            f"root is {root}, but the communicator has ranks 0 to {ranks.size - 1}. Pass one.",
        )
    on_host = isinstance(value, np.ndarray)
    strides = value.strides if on_host else value.stride()
    steps = [abs(stride) for stride, extent in zip(strides, value.shape) if extent > 1]
    if 0 in steps and 0 not in value.shape:
        raise Error(Status.ARGUMENT, "the array repeats its elements in memory. Pass a copy.")
    kind = dtype_name(value.dtype).replace("float", "real")
    place = "" if on_host else f" on {value.device.type}"
    ballot.call += f" of {kind} with shape ({', '.join(map(str, value.shape))}){place}"
    ballot.votes = steps != sorted(steps), 0


def _in_agreed_order(value: Value, ballot: Ballot) -> Value:
    """Elements travel in row-major order, unless every rank's array is column-major."""
    if ballot.votes[0] or value.ndim < 2:
        return value
    axes = tuple(reversed(range(value.ndim)))
    return value.transpose(axes) if isinstance(value, np.ndarray) else value.permute(axes)


def _contiguous(value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return value if value.flags.carray else value.copy()
    return value.contiguous()


def _as_type(value: Any, dtype: str | None) -> Value:
    if dtype is None:
        return value
    if isinstance(value, (np.ndarray, np.generic)):
        return np.array(value, dtype, order="C")
    import torch

    return value.to(getattr(torch, dtype))
