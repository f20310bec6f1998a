"""Entry points on tensor handles."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._runtime.autograd import gradient_of, steps
from ferrule._runtime.bridge import Arrays, entry, peers, tensor_value
from ferrule._runtime.delivery import deliver
from ferrule._values.arrays import (
    Value,
    cast_real,
    copy,
    dtype_code,
    dtype_name,
    is_real,
    to_numpy,
    to_torch,
)
from ferrule._values.assigned import Assigned
from ferrule._values.devices import torch_device


def _check_axis(tensor: Value, axis: int) -> None:
    if not -tensor.ndim <= axis < tensor.ndim:
        raise Error(
            Status.SHAPE,
            f"A tensor of shape {list(tensor.shape)} has no axis {axis}. Count from 0, in torch's "
            "order.",
        )


@entry
def tensor_read(tensor: Value, arrays: Arrays) -> None:
    deliver("tensor", [tensor], arrays.views(), arrays, reverse=False)


@entry
def tensor_item(tensor: Value) -> float:
    array = to_numpy(tensor)
    if array.size != 1:
        raise Error(
            Status.SHAPE,
            f"A tensor of shape {list(array.shape)} has no single value. Sum it, or read its data.",
        )
    if array.dtype.kind == "c":
        raise Error(Status.DTYPE, "A complex tensor has no real value. Read its data.")
    return float(array.item())


@entry
def tensor_to_host(tensor: Value) -> Value:
    if isinstance(tensor, np.ndarray):
        return tensor.copy()
    dense = tensor.to_dense().cpu().contiguous()
    return dense.float() if is_real(dense) and not dtype_code(dense.dtype) else dense


@entry
def tensor_detach(tensor: Value, device: str, requires_grad: int) -> Value:
    # What an IPU model takes stays in host memory.
    target = torch_device("cpu" if device == "ipu" else device)
    if isinstance(tensor, np.ndarray) and target == "cpu" and not requires_grad:
        return tensor
    return to_torch(tensor).detach().to(target).requires_grad_(bool(requires_grad))


@entry
def tensor_narrow(tensor: Value, axis: int, start: int, length: int) -> Value:
    _check_axis(tensor, axis)
    extent = tensor.shape[axis]
    if length < 0 or start < -extent or (start + extent if start < 0 else start) + length > extent:
        raise Error(
            Status.SHAPE,
            f"Axis {axis} of a tensor of shape {list(tensor.shape)} has no {length} entries from "
            f"index {start}. Count from 0.",
        )
    return to_torch(tensor).narrow(axis, start, length)


@entry
def tensor_expand(tensor: Value, axis: int, extent: int) -> Value:
    _check_axis(tensor, axis)
    shape = list(tensor.shape)
    if shape[axis] not in (1, extent) or extent < 0:
        raise Error(
            Status.SHAPE,
            f"Axis {axis} of a tensor of shape {shape} cannot expand to {extent}. Only an axis of "
            "size 1 can.",
        )
    shape[axis] = extent
    return to_torch(tensor).expand(shape)


@entry
def tensor_weighted_sum(values: Value, weights: Value) -> Value:
    if tuple(values.shape) != tuple(weights.shape):
        raise Error(
            Status.SHAPE,
            f"The values have shape {list(values.shape)}, but the weights {list(weights.shape)}. "
            "Pass one weight for each value.",
        )
    factors = to_torch(values), to_torch(weights)
    device = factors[1].device if factors[1].is_cuda else factors[0].device
    return (factors[0].to(device) * factors[1].to(device)).sum()


@entry
def tensor_backward(address: Any, outer_gradient: Value, retain_graph: int) -> None:
    peer: Any = peers.get(address)
    is_direct = type(peer) is Assigned and outer_gradient is None
    tensor = peer.source if is_direct else tensor_value(address)
    if not getattr(tensor, "requires_grad", False):
        raise Error(
            Status.ARGUMENT,
            "backward needs a tensor that is in an autograd graph, and this one is not. Set "
            "requires_grad on an input before the model runs.",
        )
    seed: Any = None
    if outer_gradient is not None and tuple(outer_gradient.shape) == tuple(tensor.shape):
        if is_real(outer_gradient) and is_real(tensor):
            outer_gradient = cast_real(
                outer_gradient, dtype_name(tensor.dtype), "The outer gradient"
            )
        seed = to_torch(outer_gradient).to(tensor.device)
    elif outer_gradient is not None or tensor.numel() != 1:
        found = "none" if outer_gradient is None else f"one of shape {list(outer_gradient.shape)}"
        raise Error(
            Status.SHAPE,
            f"backward on a tensor of shape {list(tensor.shape)} needs an outer gradient of that "
            f"shape, but got {found}.",
        )
    steps().backward(tensor, seed, bool(retain_graph))


@entry
def tensor_gradient(tensor: Value) -> Value:
    gradient = gradient_of(tensor)
    if gradient is None:
        raise Error(
            Status.ARGUMENT,
            "The tensor has no gradient. Set requires_grad when you create it, and call backward "
            "on a result that depends on it.",
        )
    return copy(to_numpy(gradient))
