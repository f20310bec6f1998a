"""Entry points that compute new tensors from tensors."""

from __future__ import annotations

import operator
import sys
from typing import Any, Callable

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._host import imports
from ferrule._runtime.autograd import kept_copy, steps, tracked, tracking
from ferrule._runtime.bridge import entry
from ferrule._values.arrays import Value, dtype_name, is_real, to_numpy, to_torch
from ferrule._values.devices import torch_device

_UNARY: dict[str, Callable[..., Value]] = {
    "negate": operator.neg,
    "sum": operator.methodcaller("sum"),
    "mean": operator.methodcaller("mean"),
}
_BINARY: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
}
#: Their derivatives do not need their operands.
_LINEAR = ("add", "subtract")
_LOSSES = ("mse", "l1", "cross_entropy")
_REDUCTIONS = ("none", "mean", "sum")
_TYPE_NAMES = dict(
    uint8="Byte", int8="Char", int16="Short", int32="Int", int64="Long", float16="Half"
)
_TYPE_NAMES.update(float32="Float", float64="Double")


def _operands(first: Value, second: Value) -> tuple[Value, Value]:
    """As tensors on one device."""
    first, second = to_torch(first), to_torch(second)
    if first.is_cuda or second.is_cuda:
        device = first.device if first.is_cuda else second.device
        return first.to(device), second.to(device)
    return first, second


def _is_tracked(value: Value) -> bool:
    return not isinstance(value, np.ndarray) and value.requires_grad


def _as_graph_keeps(first: Value, second: Value, is_product: bool = False) -> tuple[Value, Value]:
    """A graph gets copies of what its derivative needs: autograd cannot see the caller's writes."""
    needs = _is_tracked(first), _is_tracked(second)
    keeps_second, keeps_first = needs if is_product else (any(needs),) * 2
    return kept_copy(first) if keeps_first else first, kept_copy(second) if keeps_second else second


def _choose(name: str, names: Any, what: str) -> None:
    if name not in names:
        raise Error(Status.KEY, f'There is no {what} "{name}". Use one of: {listing(names)}.')


def _check_broadcast(operation: str, first: Value, second: Value) -> None:
    extents = zip(reversed(first.shape), reversed(second.shape))
    if any(left != right and 1 not in (left, right) for left, right in extents):
        raise Error(
            Status.SHAPE,
            f"Cannot {operation} tensors of shapes {list(first.shape)} and {list(second.shape)}. "
            "From the last axis on, their extents must be equal or 1.",
        )


@entry
def tensor_apply(operation: str, first: Value, second: Value) -> Value:
    if second is None:
        _choose(operation, _UNARY, "operation on one tensor")
        if operation == "mean" and "int" in dtype_name(first.dtype):
            raise Error(
                Status.DTYPE, "A tensor of integers has no mean. Convert it to a real kind."
            )
        return tracked(_UNARY[operation], to_torch(first))
    _choose(operation, _BINARY, "operation on two")
    return tracked(_apply_to_two, operation, first, second)


def _apply_to_two(operation: str, first: Value, second: Value) -> Value:
    if operation == "power" and isinstance(second, np.ndarray) and second.ndim == 0:
        return to_torch(kept_copy(first) if _is_tracked(first) else first).pow(second.item())
    if first.shape != second.shape:
        _check_broadcast(operation, first, second)
    if operation not in _LINEAR:
        first, second = _as_graph_keeps(first, second, is_product=operation == "multiply")
    return _BINARY[operation](*_operands(first, second))


@entry
def tensor_loss(loss: str, estimate: Value, target: Value, reduction: str) -> Value:
    _choose(loss, _LOSSES, "loss")
    _choose(reduction, _REDUCTIONS, "reduction")
    has_labels = loss == "cross_entropy" and "int" in dtype_name(target.dtype)
    if not is_real(estimate) or not (has_labels or is_real(target)):
        raise Error(
            Status.DTYPE,
            f"The input is {dtype_name(estimate.dtype)} and the target {dtype_name(target.dtype)}, "
            f'but the loss "{loss}" compares reals. Convert them.',
        )
    expected = list(estimate.shape)
    if has_labels and expected:
        del expected[min(1, len(expected) - 1)]
    if list(target.shape) != expected and (expected or list(target.shape) != [1]):
        raise Error(
            Status.SHAPE,
            f"The target has shape {list(target.shape)}, but an input of shape "
            f"{list(estimate.shape)} calls for {expected}. Pass a target of that shape.",
        )
    torch = imports.require_torch()
    with tracking():
        estimate, target = _operands(*_as_graph_keeps(estimate, target))
        if estimate.dtype != target.dtype:
            kind = torch.promote_types(estimate.dtype, target.dtype)
            estimate, target = estimate.to(kind), target.to(torch.int64 if has_labels else kind)
        target = target if expected else target.reshape(())
        if loss == "mse":
            return steps().mse(estimate, target, reduction)
        if loss == "l1":
            return torch.nn.functional.l1_loss(estimate, target, reduction=reduction)
        return torch.nn.functional.cross_entropy(estimate, target, reduction=reduction)


@entry
def tensor_clone(tensor: Value, device: str) -> Value:
    if isinstance(tensor, np.ndarray) and not device:
        return tensor.copy()
    torch, source = imports.require_torch(), to_torch(tensor)
    with tracking():
        target = torch_device(device) if device else source.device
        return source.to(target, copy=True, memory_format=torch.contiguous_format).contiguous()


@entry
def tensor_format(tensor: Value) -> str:
    """One line for each row, and then a line such as libtorch prints."""
    array = to_numpy(tensor)
    rows = np.array2string(array, sys.maxsize, threshold=sys.maxsize, precision=6)
    device = "CUDA" if getattr(tensor, "is_cuda", False) else "CPU"
    kind = _TYPE_NAMES.get(array.dtype.name, array.dtype.name.title())
    values = rows.replace("[", " ").replace("]", "")
    return f"{values}\n[ {device}{kind}Type{{{','.join(map(str, array.shape))}}} ]"
