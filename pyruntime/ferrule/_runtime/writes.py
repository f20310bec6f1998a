"""Writing into the memory of a tensor, so that autograd and a model that owns it keep up."""

from __future__ import annotations

import contextlib
from typing import Any, ContextManager, Iterable, Iterator

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._host import imports
from ferrule._runtime.autograd import tracked, tracking
from ferrule._runtime.bridge import entry, peers, tensor_value
from ferrule._values import cuda, places
from ferrule._values.arrays import (
    Value,
    cast_real,
    copy,
    dtype_name,
    is_real,
    to_numpy,
    to_torch,
    torch_can_alias,
)
from ferrule._values.assigned import Assigned
from ferrule.capi import lib

_OWNER = "_ferrule_model"


def set_owner(weight: Value, model_address: Any) -> None:
    """The C tensor of a parameter keeps that model, and so its peer, alive."""
    setattr(weight, _OWNER, model_address)


def owners_of(values: Iterable[Value]) -> list[Any]:
    """The models that any of these are weights of, in the order in which to lock them."""
    addresses = {getattr(value, _OWNER, None) for value in values} - {None}
    return sorted((peers[address] for address in addresses), key=id)


def changing(models: list[Any]) -> ContextManager[None]:
    """Keep calls away from the models, and renew their plans afterwards."""
    if len(models) > 1:
        return _changing_all(models)
    return models[0].changing() if models else contextlib.nullcontext()


@contextlib.contextmanager
def _changing_all(models: list[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for model in models:
            stack.enter_context(model.changing())
        yield


def _is_variable(value: Value) -> bool:
    """Whether it stays what it is when it gets new values: a parameter, or a leaf of a graph."""
    return hasattr(value, _OWNER) or (getattr(value, "requires_grad", False) and value.is_leaf)


def _rebind(address: Any, peer: Any, is_tracked: bool) -> None:
    peers[address] = peer
    lib.ferrule_internal_tensor_set_requires_grad(address, is_tracked)


def memory_of(address: Any) -> Value:
    """The value of a tensor that is about to lose its graph."""
    peer = peers.get(address)
    return peer.array if type(peer) is Assigned else tensor_value(address)


def convert(source: Value, target: Value, what: str) -> Value:
    """`source` as `write` takes it, after a check that it fits `target`'s shape and dtype."""
    shape = source.shape
    if shape != target.shape:
        if (shape, target.shape) not in (((), (1,)), ((1,), ())):
            raise Error(
                Status.SHAPE,
                f"{what} has shape {list(source.shape)}, but the tensor that is to take it has "
                f"{list(target.shape)}. Make that one with the same shape, or delete it first.",
            )
        source = source.reshape(()) if source.ndim else source  # A copy spreads a scalar.
    found, kind = dtype_name(source.dtype), dtype_name(target.dtype)
    if found == kind:
        return source
    if "complex" in found or kind == "bool":
        raise Error(Status.DTYPE, f"{what} is {found}, which does not convert to {kind}.")
    if is_real(target):
        return cast_real(source, kind, what)
    if "int" in kind and 0 not in source.shape:
        array, limits = to_numpy(source), np.iinfo(kind)
        for extreme in (array.min().item(), array.max().item()):
            if not limits.min - 1 < extreme < limits.max + 1:
                place = places.at(places.first((array == extreme) | (array != array)))
                raise Error(
                    Status.DTYPE,
                    f"{what} holds {extreme}{place}, which overflows {kind}. Use a wider type.",
                )
    return source


def write(address: Any, target: Value, source: Value) -> None:
    """Copy a result of `convert`, with its graph, into the C tensor at `address`.

    `target` is that tensor's value.
    """
    is_tracked = getattr(source, "requires_grad", False) and is_real(target)
    if isinstance(target, np.ndarray):
        if not is_tracked:
            with np.errstate(all="ignore"):
                target[...] = to_numpy(source)
            if address in peers:
                _rebind(address, target, False)
            return
        if not torch_can_alias(target):
            raise Error(
                Status.ARGUMENT,
                "A tensor that is to hold a graph has reversed or unaligned strides, which torch "
                "cannot alias. Make it from a contiguous array.",
            )
        if source.is_cpu:
            _rebind(address, Assigned(target, source), True)
            return
    memory = to_torch(target).detach()
    # The source may overlap the target.
    if _is_variable(target) or not is_tracked:
        with changing(owners_of([target])):
            memory.copy_(to_torch(copy(source)))
    else:
        with tracking():
            memory.copy_(source.clone())
    if not _is_variable(target):
        _rebind(address, memory, is_tracked)
    if memory.is_cuda:
        cuda.wait_unless_queued(memory)


@entry
def tensor_assign(address: Any, source: Value) -> None:
    target = memory_of(address)
    if isinstance(source, np.ndarray):
        write(address, target, convert(source, target, "The value"))
    else:
        write(address, target, tracked(convert, source, target, "The value"))


@entry
def tensor_mark_written(address: Any) -> None:
    value = memory_of(address)
    if _is_variable(value):
        with changing(owners_of([value])):
            value.detach().mul_(1)  # A graph that holds its old values must refuse `backward`.
    else:
        _rebind(address, value if isinstance(value, np.ndarray) else value.detach(), False)


@entry
def tensor_untrack(address: Any) -> None:
    value = memory_of(address)
    if not hasattr(value, _OWNER):
        _rebind(address, value if isinstance(value, np.ndarray) else value.detach(), False)


@entry
def tensor_zero_gradient(tensor: Value) -> None:
    if _is_variable(tensor) and tensor.grad is not None:
        tensor.grad = imports.require_torch().zeros_like(tensor)
