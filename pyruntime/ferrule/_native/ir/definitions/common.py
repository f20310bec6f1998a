"""The rules that several primitives share."""

from __future__ import annotations

from typing import Iterable, Sequence

from ferrule._native.ir import primitives as p
from ferrule._native.ir.node import Node
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.sizes import Shape, Size


def common_dtype(node: Node, *inputs: Node) -> str:
    assert len({each.dtype for each in inputs}) == 1, "its inputs differ in dtype"
    return inputs[0].dtype


def common_shape(node: Node, *inputs: Node, without: Iterable[int] = ()) -> Shape:
    """What the inputs broadcast to, but with 1 along the axes `without`."""
    assert all(each.rank == node.rank for each in inputs), "its inputs differ in rank"
    assert set(without) <= set(range(node.rank)), "it has no such axis"
    shape = []
    for axis, extents in enumerate(zip(*(each.shape for each in inputs))):
        wide, *others = [n for n in extents if n != 1 and axis not in without] or [1]
        assert all(node.graph.conditions.same(n, wide) for n in others), "they do not broadcast"
        shape.append(wide)
    return tuple(shape)


def as_it_was(node: Node, *inputs: Node) -> Node:
    return node.graph.node(node.op, inputs, node.dtype, node.shape, **node.attributes)


def linear(node: Node, changes: Sequence[Node | None]) -> Node:
    given = [change or zeros(each) for each, change in zip(node.inputs, changes)]
    return node.primitive.build(node, *given)


def linear_in_first(node: Node, changes: Sequence[Node | None]) -> Node:
    return node.primitive.build(node, changes[0], *node.inputs[1:])


def plus(a: Node | None, b: Node | None) -> Node | None:
    """None stands for zero."""
    return b if a is None else a if b is None else a + b


def _spread_axes(shape: Shape, wide: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent == 1 and wide[axis] != 1]


def summed_to(x: Node, shape: Shape) -> Node:
    return p.reduce("sum", x, _spread_axes(shape, x.shape))


def factor_adjoint(node: Node, adjoint: Node, place: int) -> Node:
    own, other = node.inputs[place], node.inputs[1 - place]
    return p.expand(p.contract(adjoint, other, _spread_axes(own.shape, node.shape)), own.shape)


def later(axes: Sequence[int]) -> list[int]:
    return [axis + 1 for axis in axes]


def swapped(x: Node) -> Node:
    return p.permute(x, (1, 0, *range(2, x.rank)))


def repeated(x: Node, count: Size) -> Node:
    return p.expand(p.reshape(x, (1, *x.shape)), (count, *x.shape))
