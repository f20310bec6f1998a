"""Constants in the layouts that kernels read, as nodes of the graph.

Programs share a form if its recipes are equal. So the same elements of a constant are always taken
by the same nodes, through whichever views a program sees them.
"""

from __future__ import annotations

import math

import numpy as np

from ferrule._native.format import PANEL_BYTES
from ferrule._native.ir import Node, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake
from ferrule._native.ir.sizes import numbers
from ferrule._native.views import Buffer, View, itemsize, merge_axes, packed, view_through

_PAGE_BYTES = 4096
_BFLOAT16_INFINITY, _BFLOAT16_SIGN = 0x7F80, 0x8000


def stored(node: Node) -> View:
    """The view of a buffer that holds just this constant."""
    return packed(Buffer(node.dtype, node.count, constant=node), node.shape)


def view_of(node: Node, dtype: str) -> View:
    """A constant as a view of the buffer that all its views share, with elements of `dtype`."""
    if node.op not in families.VIEWS:
        return stored(p.cast(_canonical_base(node), dtype))
    source = view_of(node.inputs[0], dtype)
    return view_through(node, source) or stored(p.reshape(node_of(source), node.shape))


def _canonical_base(node: Node) -> Node:
    """A constant that is no view, as made from canonical operands."""
    made = node.graph.canonical
    for each in in_order([node], stops=made.__contains__):
        if each.op not in families.VIEWS:
            made[each] = _remade(each)
    return made[node]


def _remade(node: Node) -> Node:
    """Without the axes of extent 1 that programs of other batch ranks give it."""
    if node.op in families.LEAVES | {"scan", "part"}:
        return node
    operands = list(map(canonical, node.inputs))
    if node.op not in families.ELEMENTWISE | {"concat", "contract"}:
        return remake(node, operands)
    worked = [node["axis"]] if node.op == "concat" else node.attributes.get("axes", [])
    axes = [axis for axis, extent in enumerate(node.shape) if extent != 1 or axis in worked]
    operands = [p.reshape(each, [each.shape[axis] for axis in axes]) for each in operands]
    if node.op == "concat":
        made = p.concat(operands, axes.index(node["axis"]))
    elif node.op == "contract":
        made = p.contract(operands[0], operands[1], list(map(axes.index, worked)))
    else:
        made = remake(node, operands)
    return p.reshape(made, node.shape)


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
    node = _strided(flat(whole), start, runs)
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


def taken(x: Node, places: np.ndarray, axis: int = 0) -> Node:
    """The slices at these places along an axis: a view if the places are evenly spaced."""
    steps = np.diff(places)
    if not steps.any():
        first = p.narrow(x, axis, int(places[0]) if places.size else 0, min(places.size, 1))
        return p.expand(first, p.replaced(x.shape, axis, places.size))
    if (steps == steps[0]).all():
        return p.narrow(x, axis, int(places[0]), places.size, int(steps[0]))
    index = places.reshape([-1 if each == axis else 1 for each in range(x.rank)])
    return p.gather(x, x.graph.constant(index, "int64"), axis)


def elements(x: Node, places: np.ndarray) -> Node:
    """A vector of the elements at these places in row-major order, with no table if strides do."""
    axes = _axes_of(places)
    if axes is None:
        return canonical(taken(flat(x), places))
    shape, strides = zip((1, 0), *axes)
    return flat(canonical(node_of(View(stored(x).buffer, int(places[0]), shape, strides))))


def _axes_of(places: np.ndarray) -> list[tuple[int, int]] | None:
    """The counts and strides that walk through these places, if a view could."""
    axes: list[tuple[int, int]] = []
    while places.size > 1:
        steps = np.diff(places)
        count = int(np.argmax(steps != steps[0]) or steps.size) + 1
        if places.size % count or (np.diff(places.reshape(-1, count)) != steps[0]).any():
            return None
        axes.insert(0, (count, int(steps[0])))
        places = places[::count]
    reach = 0
    for stride, count in sorted((abs(stride), count) for count, stride in axes if stride):
        if stride <= reach:
            return None
        reach += (count - 1) * stride
    return axes


def flat(x: Node) -> Node:
    return p.reshape(x, [x.count])


def padded(x: Node, length: int) -> Node:
    """With zeros after its last axis, if that is shorter."""
    missing = length - numbers(x.shape)[-1]
    if missing <= 0:
        return x
    zeros = p.expand(x.graph.constant(0, x.dtype), (*x.shape[:-1], missing))
    return p.concat([x, zeros], x.rank - 1)


def panels(matrices: Node, width: int, spare_rows: int = 0) -> Node:
    """[..., terms, columns] as [..., panels, terms and spare rows, columns of a panel]."""
    *batch, depth, count = numbers(matrices.shape)
    size, panel_count = math.prod(batch), -(-count // width)
    whole = padded(canonical(p.reshape(matrices, (size, depth, count))), panel_count * width)
    split = p.permute(p.reshape(whole, (size, depth, panel_count, width)), (0, 2, 1, 3))
    spare = p.expand(whole.graph.constant(0, whole.dtype), (size, panel_count, spare_rows, width))
    return p.reshape(p.concat([split, spare], 2), (*batch, panel_count, depth + spare_rows, width))


def dense_panels(matrices: Node) -> Node:
    """For dense steps and products alike: see `panel_rows` in capi/native/rows/steps.h."""
    fills_pages = numbers(matrices.shape)[-2] * PANEL_BYTES % _PAGE_BYTES == 0
    return panels(matrices, PANEL_BYTES // itemsize(matrices.dtype), spare_rows=int(fills_pages))


def _bfloat16_bits(x: Node) -> Node:
    """Of the nearest value, as integers. A finite one stays finite."""
    size = p.cast(p.apply("abs", x), "float64")
    exponent = p.apply(
        "minimum", p.apply("maximum", p.apply("floor", p.apply("log2", size)), -126), 127
    )
    # The leading one of the fraction counts into the exponent's field, and so does a carry.
    fraction = p.apply("round", size * p.apply("pow", 2, 7 - exponent))
    finite = p.apply("minimum", (exponent + 126) * 128 + fraction, _BFLOAT16_INFINITY - 1)
    beyond = p.cast(p.apply("not_equal", x, x), "float64") * 64 + _BFLOAT16_INFINITY
    sign = p.cast(x < 0, "float64") * _BFLOAT16_SIGN
    return p.cast(p.apply("where", size < math.inf, finite, beyond) + sign, "int64")


def paired(matrices: Node, taps: int = 1) -> Node:
    """[..., terms, columns] in bfloat16, with half of each. Two terms that lie `taps` apart make a
    pair, and the pairs of two columns an int64: see capi/native/kernels/tile.h."""
    *batch, depth, count = numbers(matrices.shape)
    words = -(-count // 2)
    bits = _bfloat16_bits(padded(canonical(matrices), 2 * words))
    bits = p.reshape(bits, (math.prod(batch) * depth // (2 * taps), 2, taps * words, 2))
    first, *others = (
        p.narrow(p.narrow(bits, 1, place % 2, 1), 3, place // 2, 1) * (1 << 16 * place)
        for place in range(4)
    )
    return p.reshape(sum(others, first), (*batch, depth // 2, words))
