"""Determinants and linear systems of small matrices, which lie in the last two axes."""

from __future__ import annotations

import functools

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import Check, equal, magnitude, not_equal, where
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Node, Size
from ferrule._native.ir import primitives as p

#: The elimination is written out, so the graph grows with the square of the order.
_LARGEST_ORDER = 12


def identity(graph: Graph, rows: Size, columns: Size, dtype: str) -> Node:
    return p.cast(equal(shapes.unsqueeze(graph.iota(rows), 1), graph.iota(columns)), dtype)


def _order_of(matrix: Node) -> int:
    conditions = matrix.graph.conditions
    conditions.require_equal(matrix.shape[shapes.axis_of(matrix, -2)], matrix.shape[-1])
    order = conditions.fix(matrix.shape[-1])
    if not 0 < order <= _LARGEST_ORDER:
        raise NotLowerable(f"it factors a matrix of order {order}, outside 1 to {_LARGEST_ORDER}")
    return order


def _head(row: Node) -> Node:
    return shapes.narrow(row, -1, 0, 1)


def _tail(row: Node) -> Node:
    return shapes.sliced(row, -1, 1)


def _eliminated(matrix: Node) -> tuple[list[Node], Node]:
    """Gauss's elimination with partial pivoting. Gives each row from its diagonal on, and whether
    an odd number of rows were exchanged."""
    rows, done = shapes.unbind(matrix, -2), []
    is_odd = matrix.graph.constant(False)
    while rows:
        top, *rows = rows
        for i, row in enumerate(rows):
            swaps = magnitude(_head(row)) > magnitude(_head(top))
            top, rows[i] = where(swaps, row, top), where(swaps, top, row)
            is_odd = not_equal(is_odd, swaps)
        pivot = where(equal(_head(top), 0), 1, _head(top))
        rows = [_tail(row) - _head(row) / pivot * _tail(top) for row in rows]
        done.append(top)
    return done, is_odd


def determinant(matrix: Node) -> Node:
    _order_of(matrix)
    rows, is_odd = _eliminated(matrix)
    value = functools.reduce(Node.__mul__, map(_head, rows))
    return shapes.squeeze(where(is_odd, -value, value), -1)


def solve(matrix: Node, sides: Node, check: Check) -> Node:
    """x, for which `matrix @ x` is `sides`. The leading axes broadcast."""
    _order_of(matrix)
    rank = max(matrix.rank, sides.rank)
    pair = [p.with_rank(x, rank) for x in (matrix, sides)]
    lead = p.broadcast_shape([p.take_region(x, [0] * rank, (*x.shape[:-2], 1, 1)) for x in pair])
    both = [p.expand(x, (*lead[:-2], *x.shape[-2:])) for x in pair]
    solved: list[Node] = []
    for row in reversed(_eliminated(shapes.concat(both, -1))[0]):
        check(not_equal(_head(row), 0), "the model solves with a singular matrix")
        rest = shapes.sliced(row, -1, len(solved) + 1)
        for column, known in enumerate(solved, 1):
            rest = rest - shapes.narrow(row, -1, column, 1) * known
        solved.insert(0, rest / _head(row))
    return shapes.stack(solved, -2)


def inverse(matrix: Node, check: Check) -> Node:
    order = _order_of(matrix)
    return solve(matrix, identity(matrix.graph, order, order, matrix.dtype), check)
