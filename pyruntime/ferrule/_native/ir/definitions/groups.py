"""The primitives that combine, pick or order the elements along some axes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import (
    common_shape,
    later,
    linear_in_first,
    summed_to,
)
from ferrule._native.ir.definitions.elementwise import equal, where
from ferrule._native.ir.evaluate import Call, wide
from ferrule._native.ir.functions import COMBINATIONS, identity_of
from ferrule._native.ir.node import Node
from ferrule._native.ir.sizes import Shape, Size
from ferrule._native.ir.table import define


def _combined_dtype(node: Node, x: Node, *index: Node) -> str:
    assert node["how"] in COMBINATIONS, "there is no such combination"
    return x.dtype


def _indexed_shape(node: Node, x: Node, index: Node, extent: Size) -> Shape:
    assert index.dtype == "int64", "its index is no int64"
    return p.replaced(common_shape(node, x, index, without=[node["axis"]]), node["axis"], extent)


def _reduce(call: Call, x: np.ndarray) -> np.ndarray:
    how = call.node["how"]
    initial = identity_of(how, call.node.dtype)
    return COMBINATIONS[how].reduce(wide(x), call.node["axes"], keepdims=True, initial=initial)


def _check_range(index: np.ndarray, count: int) -> None:
    if index.size and not 0 <= index.min() <= index.max() < count:
        raise IndexError(f"an index is out of range for an axis of extent {count}")


def _gather(call: Call, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    _check_range(index, x.shape[call.node["axis"]])
    return np.take_along_axis(x, index, call.node["axis"])


def _scatter(call: Call, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    axis, how = call.node["axis"], call.node["how"]
    _check_range(index, call.shape[axis])
    result = np.full(call.shape, identity_of(how, call.node.dtype), x.dtype)
    places: list[Any] = list(np.indices(x.shape, sparse=True))
    places[axis] = np.broadcast_to(index, x.shape)
    COMBINATIONS[how].at(result, tuple(places), x)
    return result


def _argsort(call: Call, x: np.ndarray) -> np.ndarray:
    axis = call.node["axis"]
    if not call.node["descending"]:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def _combined(node: Node, x: Node, how: str = "sum") -> Node:
    """Combine `x` over the groups of elements that a `reduce` or `scatter` combines."""
    if node.op == "reduce":
        return p.reduce(how, x, node["axes"])
    return p.scatter(how, x, node.inputs[1], node["axis"], node.shape[node["axis"]])


def _spread(node: Node, y: Node) -> Node:
    """The adjoint of `_combined`: each element gets its group's value."""
    each = y if node.op == "reduce" else p.gather(y, node.inputs[1], node["axis"])
    return p.expand(each, node.inputs[0].shape)


def _through_combination(node: Node, change: Node) -> Node:
    """The change, times the slope of a `reduce` or `scatter` by each element that it combines."""
    x, y = node.inputs[0], _spread(node, node)
    if node["how"] == "sum":
        return change

    def of_group(values: Node, how: str = "sum") -> Node:
        return _spread(node, _combined(node, values, how))

    if node["how"] != "product":
        wins = p.cast(equal(x, y), x.dtype)
        return change * (wins / of_group(wins))
    # The product of the others. Zeros are kept in it, since they have derivatives of their own.
    is_zero = equal(x, 0)
    zeros, nonzero = of_group(p.cast(is_zero, x.dtype)), where(is_zero, 1, x)
    other_zero = of_group(where(is_zero, x, 0)) - x
    other_zeros = where(equal(zeros, 1), 1, where(equal(zeros, 2), other_zero, 0))
    return change * where(is_zero, of_group(nonzero, "product") * other_zeros, y / nonzero)


def _gather_adjoint(node: Node, adjoint: Node, place: int) -> Node:
    (x, index), axis = node.inputs, node["axis"]
    return summed_to(p.scatter("sum", adjoint, index, axis, x.shape[axis]), x.shape)


_combination = partial(
    define,
    dtype=_combined_dtype,
    tangent=lambda node, changes: _combined(node, _through_combination(node, changes[0])),
    adjoint=lambda node, adjoint, _: _through_combination(node, _spread(node, adjoint)),
)

# fmt: off
_combination(
    "reduce", "reduction", "how", "axes",
    shape=lambda node, x: common_shape(node, x, without=node["axes"]),
    meaning=_reduce,
    build=lambda node, x: p.reduce(node["how"], x, node["axes"]),
    stacked=lambda node, x: p.reduce(node["how"], x, later(node["axes"])),
    touched=lambda node: node["axes"],
)
_combination(
    "scatter", "indexed", "how", "axis",
    shape=lambda node, x, index: _indexed_shape(node, x, index, node.shape[node["axis"]]),
    meaning=_scatter,
    build=lambda node, x, index: p.scatter(
        node["how"], x, index, node["axis"], node.shape[node["axis"]]
    ),
    stacked=lambda node, x, index: p.scatter(
        node["how"], x, index, node["axis"] + 1, node.shape[node["axis"]]
    ),
    touched=lambda node: [node["axis"]],
)
define(
    "gather", "indexed", "axis",
    dtype=lambda node, x, index: x.dtype,
    shape=lambda node, x, index: _indexed_shape(node, x, index, index.shape[node["axis"]]),
    meaning=_gather,
    build=lambda node, x, index: p.gather(x, index, node["axis"]),
    tangent=linear_in_first,
    adjoint=_gather_adjoint,
    stacked=lambda node, x, index: p.gather(x, index, node["axis"] + 1),
    touched=lambda node: [node["axis"]],
)
define(
    "argsort", "sort", "axis", "descending",
    dtype=lambda node, x: "int64",
    shape=common_shape,
    meaning=_argsort,
    build=lambda node, x: p.argsort(x, **node.attributes),
    tangent=None, adjoint=None, stacked=None,  # No change reaches an integer.
    touched=lambda node: [node["axis"]],
)
