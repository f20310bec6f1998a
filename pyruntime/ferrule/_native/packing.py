"""Constants in the layouts that kernels read, as nodes of the graph.

Programs share a form if its recipes are equal. So the same elements of a constant are always taken
by the same nodes, through whichever views a program sees them.
"""

from __future__ import annotations

import math

import numpy as np

from ferrule._native.format import PANEL_BYTES
from ferrule._native.ir import Node, families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import numbers
from ferrule._native.views import Buffer, View, itemsize, merge_axes, packed, view_through


def stored(node: Node) -> View:
    """The view of a buffer that holds just this constant."""
    return packed(Buffer(node.dtype, node.count, constant=node), node.shape)


def view_of(node: Node, dtype: str) -> View:
    """A constant as a view of the buffer that all its views share, with elements of `dtype`."""
    if node.op not in families.VIEWS:
        return stored(p.cast(node, dtype))
    source = view_of(node.inputs[0], dtype)
    return view_through(node, source) or stored(p.reshape(node_of(source), node.shape))


def node_of(view: View) -> Node:
    """The constant that a view of static sizes shows."""
    whole, (merged,) = view.buffer.constant, merge_axes([view.lean()])
    assert whole is not None
    if 0 in view.shape:
        return p.expand(whole.graph.constant(0, whole.dtype), view.shape)
    (start,), shape, strides = map(numbers, ([merged.offset], merged.shape, merged.strides))
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    start += sum(min((n - 1) * stride, 0) for n, stride in zip(shape, strides))
    runs = [(shape[axis], abs(strides[axis]) or 1) for axis in order]
    node = _strided(p.reshape(whole, [whole.count]), start, runs)
    node = p.permute(node, [order.index(axis) for axis in range(len(shape))])
    for axis, stride in enumerate(strides):
        if stride < 0:
            node = p.narrow(node, axis, shape[axis] - 1, shape[axis], -1)
    return p.expand(p.reshape(node, view.lean().shape), view.shape)


def _strided(x: Node, start: int, runs: list[tuple[int, int]]) -> Node:
    """Takes elements from the last axis, with an axis for each count and stride. Each stride is
    longer than the reach of those after it."""
    (count, stride), *inner = runs
    if not inner:
        return p.narrow(x, x.rank - 1, start, count, stride)
    reach = sum((n - 1) * step for n, step in inner) + 1
    lead = min(start, stride - reach)
    x = padded(x, start - lead + count * stride)
    x = p.narrow(x, x.rank - 1, start - lead, count * stride)
    return _strided(p.reshape(x, (*x.shape[:-1], count, stride)), lead, inner)


def canonical(node: Node) -> Node:
    return node_of(view_of(node, node.dtype))


def taken(x: Node, places: np.ndarray) -> Node:
    """The elements at these places of the flat `x`, in the shape of `places`."""
    flat = canonical(p.reshape(x, [x.count]))
    return p.reshape(p.gather(flat, x.graph.constant(places.ravel(), "int64"), 0), places.shape)


def padded(x: Node, length: int) -> Node:
    """With zeros after its last axis, if that is shorter."""
    missing = max(length - numbers(x.shape)[-1], 0)
    zeros = p.expand(x.graph.constant(0, x.dtype), (*x.shape[:-1], missing))
    return p.concat([x, zeros], x.rank - 1)


def panels(matrices: Node, width: int | None = None) -> Node:
    """[..., terms, columns] as [..., panels, terms, columns of a panel]."""
    width = width or PANEL_BYTES // itemsize(matrices.dtype)
    *batch, depth, count = numbers(matrices.shape)
    size, panel_count = math.prod(batch), -(-count // width)
    whole = padded(canonical(p.reshape(matrices, (size, depth, count))), panel_count * width)
    split = p.reshape(whole, (size, depth, panel_count, width))
    return p.reshape(p.permute(split, (0, 2, 1, 3)), (*batch, panel_count, depth, width))
