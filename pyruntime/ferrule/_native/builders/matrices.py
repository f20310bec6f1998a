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
_LARGEST_CLOSED_FORM = 3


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


def _eliminated(rows: list[Node]) -> tuple[Node, list[Node], Node]:
    """One step of Gauss's elimination with partial pivoting. Gives the pivot's row, the others
    without their first column, and whether an odd number of rows were exchanged."""
    top, *rows = rows
    is_odd = top.graph.constant(False)
    for i, row in enumerate(rows):
        swaps = magnitude(_head(row)) > magnitude(_head(top))
        top, rows[i] = where(swaps, row, top), where(swaps, top, row)
        is_odd = not_equal(is_odd, swaps)
    pivot = where(equal(_head(top), 0), 1, _head(top))
    return top, [_tail(row) - _head(row) / pivot * _tail(top) for row in rows], is_odd


def _with_zero_column_last(rows: list[Node]) -> list[Node]:
    """A pivot of zero would hide its column from the derivative. The determinant stays."""
    is_zero = functools.reduce(Node.__and__, (equal(_head(row), 0) for row in rows))
    moved = (_head(row) if len(rows) % 2 else -_head(row) for row in rows)
    return [
        where(is_zero, shapes.concat([_tail(row), head], -1), row) for row, head in zip(rows, moved)
    ]


def _by_cofactors(rows: list[list[Node]]) -> Node:
    first, *others = rows
    if not others:
        return first[0]
    minors = ([row[:i] + row[i + 1 :] for row in others] for i in range(len(first)))
    terms = [entry * _by_cofactors(minor) for entry, minor in zip(first, minors)]
    return functools.reduce(lambda rest, term: term - rest, reversed(terms))


def determinant(matrix: Node) -> Node:
    """Its first two derivatives are right at a singular matrix too. It works in float64, since
    the terms of the closed form cancel more than those of the elimination."""
    _order_of(matrix)
    rows, factors = shapes.unbind(p.cast(matrix, "float64"), -2), []
    while len(rows) > _LARGEST_CLOSED_FORM:
        top, rows, is_odd = _eliminated(_with_zero_column_last(_with_zero_column_last(rows)))
        factors.append(where(is_odd, -_head(top), _head(top)))
    rest = _by_cofactors([shapes.split(row, -1, [1] * len(rows)) for row in rows])
    return p.cast(shapes.squeeze(functools.reduce(Node.__mul__, factors, rest), -1), matrix.dtype)


def solve(matrix: Node, sides: Node, check: Check) -> Node:
    """x, for which `matrix @ x` is `sides`. The leading axes broadcast."""
    _order_of(matrix)
    rank = max(matrix.rank, sides.rank)
    pair = [p.with_rank(x, rank) for x in (matrix, sides)]
    lead = p.broadcast_shape([p.take_region(x, [0] * rank, (*x.shape[:-2], 1, 1)) for x in pair])
    both = [p.expand(x, (*lead[:-2], *x.shape[-2:])) for x in pair]
    rows, triangle = shapes.unbind(shapes.concat(both, -1), -2), []
    while rows:
        top, rows, _ = _eliminated(rows)
        triangle.append(top)
    solved: list[Node] = []
    for row in reversed(triangle):
        check(not_equal(_head(row), 0), "the model solves with a singular matrix")
        rest = shapes.sliced(row, -1, len(solved) + 1)
        for column, known in enumerate(solved, 1):
            rest = rest - shapes.narrow(row, -1, column, 1) * known
        solved.insert(0, rest / _head(row))
    return shapes.stack(solved, -2)


def inverse(matrix: Node, check: Check) -> Node:
    order = _order_of(matrix)
    return solve(matrix, identity(matrix.graph, order, order, matrix.dtype), check)
