"""Tensors that come from the model itself, and operators that only torch can compute on them."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import dataclass
from typing import Any, Callable, Hashable, Sequence

import numpy as np
import torch

from ferrule._native.builders.dtypes import HELD, NARROWER, in_graph
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.format import DERIVED
from ferrule._native.frontends.torch import containers
from ferrule._native.frontends.torch.tensors import Memory, Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Node, in_order
from ferrule._native.ir.evaluate import evaluate
from ferrule._values.arrays import dtype_name


@dataclass(frozen=True)
class Foreign:
    """A constant that the graph cannot hold, such as a complex or a sparse one."""

    name: str
    read: Callable[[], torch.Tensor]

    def obstacle(self) -> NotLowerable:
        tensor = self.read()
        kind = dtype_name(tensor.dtype) if tensor.layout == torch.strided else "sparse"
        return NotLowerable(f"it computes with {kind} values")


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """In the graph's dtype. It shares the tensor's memory if it can."""
    dtype = getattr(torch, in_graph(dtype_name(tensor.dtype)))
    return tensor.detach().resolve_neg().to(dtype).numpy()


def as_tensor(array: np.ndarray, dtype: str) -> torch.Tensor:
    """A copy of a node's value, in the model's dtype."""
    return torch.from_numpy(np.array(array)).to(getattr(torch, dtype))


def as_result(tensor: torch.Tensor) -> np.ndarray:
    """In the dtype that a plan gives it in."""
    tensor = tensor.detach().resolve_neg()
    return (tensor.float() if dtype_name(tensor.dtype) in HALVES else tensor).numpy()


def identity_of(tensor: torch.Tensor) -> Hashable:
    """The same for the tensors that are one, such as tied weights. None if it has no memory."""
    if is_foreign(tensor) or not tensor.numel():
        return None
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def narrow_dtype(tensor: torch.Tensor) -> str | None:
    return name if (name := dtype_name(tensor.dtype)) in NARROWER else None


def is_foreign(tensor: torch.Tensor) -> bool:
    return dtype_name(tensor.dtype) not in HELD or tensor.layout != torch.strided


def held(
    walk: Walk, name: str, read: Callable[[], torch.Tensor], is_literal: bool = False
) -> Tensor | Foreign:
    """A tensor as a weight, which is read again when the model has changed, or as a literal."""
    tensor = read()
    if is_foreign(tensor):
        return Foreign(name, read)

    def make() -> Node:
        if is_literal or walk.is_fixed:
            return walk.graph.constant(as_array(tensor))
        return walk.graph.weight(name, lambda: as_array(read()))

    return Tensor(Memory(make, tensor.stride()), narrow_dtype(tensor))


def is_constant(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.node.is_constant
    return value is None or isinstance(value, _PLAIN)


_PLAIN = (int, float, complex, str, Foreign, torch.device, torch.dtype, torch.layout)


@dataclass(frozen=True)
class _Argument:
    node: Node
    dtype: str

    def __repr__(self) -> str:
        return f"{self.dtype} {self.node.graph.recipe(self.node)}"


def _in_torch(value: Any) -> Any:
    if isinstance(value, _Argument):
        weights = (node for node in in_order([value.node]) if node.op == "weight")
        values = {node: node["read"]() for node in weights}
        evaluate([value.node], values, {})
        return as_tensor(values[value.node], value.dtype)
    return value.read().detach() if isinstance(value, Foreign) else value


def fold(walk: Walk, schema: Any, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Have torch compute what does not depend on the inputs, and again whenever weights change."""
    frozen = containers.mapped(
        lambda x: _Argument(x.node, x.dtype) if isinstance(x, Tensor) else x, list(arguments)
    )

    def compute() -> Any:
        pairs = list(zip(schema.arguments, containers.mapped(_in_torch, frozen)))
        named = {formal.name: value for formal, value in pairs if formal.kwarg_only}
        return function(*(value for formal, value in pairs if not formal.kwarg_only), **named)

    try:
        result = compute()
    except (RuntimeError, IndexError, ValueError) as error:
        raise Misfit(f"{schema.name} fails on its constants: {error}") from error
    operands = list(containers.leaves(frozen))
    nodes = [each.node for each in operands if isinstance(each, _Argument)]
    foreign = [each for each in operands if isinstance(each, Foreign)]
    is_literal = not foreign and not any(node.depends_on_weights for node in nodes)
    described = containers.mapped(lambda x: x.name if isinstance(x, Foreign) else x, frozen)
    name = hashlib.sha256(f"{schema}{described}".encode()).hexdigest()
    places = itertools.count()

    def wrapped(value: Any) -> Any:
        place = next(places)
        if isinstance(value, torch.Tensor):
            read = value.detach if is_literal else lambda: [*containers.leaves([compute()])][place]
            return held(walk, f"{DERIVED}{name}.{place}", read, is_literal)
        if foreign:
            raise foreign[0].obstacle()
        for node in nodes:
            walk.graph.known(node)
        return value

    return containers.mapped(wrapped, result)
