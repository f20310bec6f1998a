"""Determinants, factors and linear systems of small matrices, which lie in the last two axes."""

from __future__ import annotations

import functools
from typing import Iterator, Sequence

from ferrule._native.builders import reductions, shapes
from ferrule._native.builders.elementwise import (
    ceil,
    clamp,
    equal,
    guided,
    is_finite,
    magnitude,
    not_equal,
    sign,
    where,
)
from ferrule._native.builders.products import matmul
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Node, Size, scans
from ferrule._native.ir import primitives as p

#: Each step of an elimination is written out, and so is each of the last rows within a step.
_LARGEST_ORDER, _LARGEST_BY_ROWS = 160, 12
_DEGREE_OF_SERIES = 12
_LARGEST_CLOSED_FORM = 3


def identity(graph: Graph, rows: Size, columns: Size, dtype: str) -> Node:
    return p.cast(equal(shapes.unsqueeze(graph.iota(rows), 1), graph.iota(columns)), dtype)


def order_of(matrix: Node, largest: int = _LARGEST_ORDER) -> int:
    conditions = matrix.graph.conditions
    conditions.require_equal(matrix.shape[shapes.axis_of(matrix, -2)], matrix.shape[-1])
    order = conditions.fix(matrix.shape[-1])
    if not 0 < order <= largest:
        raise NotLowerable(f"it factors a matrix of order {order}, outside 1 to {largest}")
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
    """Up to order 12, two derivatives are right at a singular matrix too. It works in float64,
    since the terms of the closed form cancel more than those of the elimination."""
    if order_of(matrix) > _LARGEST_BY_ROWS:
        signs, logarithm = sign_and_log_determinant(p.cast(matrix, "float64"))
        return p.cast(signs * p.apply("exp", logarithm), matrix.dtype)
    rows, factors = shapes.unbind(p.cast(matrix, "float64"), -2), []
    while len(rows) > _LARGEST_CLOSED_FORM:
        top, rows, is_odd = _eliminated(_with_zero_column_last(_with_zero_column_last(rows)))
        factors.append(where(is_odd, -_head(top), _head(top)))
    rest = _by_cofactors([shapes.split(row, -1, [1] * len(rows)) for row in rows])
    return p.cast(shapes.squeeze(functools.reduce(Node.__mul__, factors, rest), -1), matrix.dtype)


def _step(block: Node) -> tuple[Node, Node, Node]:
    """As `_eliminated`, for rows that lie in one array."""
    axis = block.rank - 2
    place = reductions.place_of_extreme("max", magnitude(p.detach(_head(block))), axis)
    top, others = p.gather(block, place, axis), shapes.sliced(block, -2, 1)
    others = where(
        equal(shapes.positions(others, -2) + 1, place), p.narrow(block, axis, 0, 1), others
    )
    rest = _tail(others) - _head(others) / where(equal(_head(top), 0), 1, _head(top)) * _tail(top)
    return shapes.squeeze(top, -2), rest, shapes.squeeze(place > 0, -2)


def _triangle(block: Node, order: int) -> Iterator[tuple[Node, Node]]:
    """Each pivot's row from the pivot on, and whether it took an odd number of exchanges."""
    for _ in range(order - _LARGEST_BY_ROWS):
        top, block, is_odd = _step(block)
        yield top, is_odd
    rows = shapes.unbind(block, -2)
    while rows:
        top, rows, is_odd = _eliminated(rows)
        yield top, is_odd


def sign_and_log_determinant(matrix: Node) -> tuple[Node, Node]:
    steps = _triangle(matrix, order_of(matrix))
    pivots = shapes.concat([where(odd, -_head(top), _head(top)) for top, odd in steps], -1)
    last = [pivots.rank - 1]
    signs = p.reduce("product", sign(p.detach(pivots)), last)
    logarithm = p.reduce("sum", p.apply("log", magnitude(pivots)), last)
    return shapes.squeeze(signs, -1), shapes.squeeze(logarithm, -1)


def _first_failure(fails: list[Node]) -> Node:
    """LAPACK's `info`: the step that failed, counted from 1, or else 0."""
    info = fails[0].graph.constant(0)
    for step, has_failed in reversed(list(enumerate(fails, 1))):
        info = where(has_failed, step, info)
    return shapes.squeeze(info, -1)


def _with_common_lead(matrix: Node, sides: Node) -> list[Node]:
    matrix.graph.conditions.require_equal(matrix.shape[-1], sides.shape[shapes.axis_of(sides, -2)])
    rank = max(matrix.rank, sides.rank)
    pair = [p.with_rank(x, rank) for x in (matrix, sides)]
    lead = p.broadcast_shape([p.take_region(x, [0] * rank, (*x.shape[:-2], 1, 1)) for x in pair])
    return [p.expand(x, (*lead[:-2], *x.shape[-2:])) for x in pair]


def solve(matrix: Node, sides: Node) -> tuple[Node, Node]:
    """x, for which `matrix @ x` is `sides`, and `info`. The leading axes broadcast."""
    order = order_of(matrix)
    both = shapes.concat(_with_common_lead(matrix, sides), -1)
    triangle = [top for top, _ in _triangle(both, order)]
    solved: list[Node] = []
    for row in reversed(triangle):
        rest = shapes.sliced(row, -1, len(solved) + 1)
        if order > _LARGEST_BY_ROWS and solved:
            factors = shapes.unsqueeze(shapes.narrow(row, -1, 1, len(solved)), -2)
            rest = rest - shapes.squeeze(matmul(factors, shapes.stack(solved, -2)), -2)
        else:
            for column, known in enumerate(solved, 1):
                rest = rest - shapes.narrow(row, -1, column, 1) * known
        solved.insert(0, rest / _head(row))
    return shapes.stack(solved, -2), _first_failure([equal(_head(row), 0) for row in triangle])


def identity_like(matrix: Node) -> Node:
    order = order_of(matrix)
    return identity(matrix.graph, order, order, matrix.dtype)


def solve_triangular(
    matrix: Node, sides: Node, upper: bool, has_unit_diagonal: bool = False
) -> Node:
    """By substitution, which reads one triangle."""
    order = order_of(matrix)
    matrix, rest = _with_common_lead(matrix, sides)
    solved = []
    for count in reversed(range(order)):
        step = count if upper else order - 1 - count
        column = shapes.narrow(matrix, -1, step, 1)
        known = shapes.narrow(rest, -2, count if upper else 0, 1)
        solved.append(known if has_unit_diagonal else known / shapes.narrow(column, -2, step, 1))
        factors = shapes.narrow(column, -2, 0 if upper else step + 1, count)
        rest = shapes.narrow(rest, -2, 0 if upper else 1, count) - factors * solved[-1]
    return shapes.concat(solved[::-1] if upper else solved, -2)


def symmetric(matrix: Node, upper: bool) -> Node:
    """The values of one triangle in both. As in torch, the two share the derivative."""
    mirrored, rows, columns = (
        shapes.transpose(matrix),
        *(shapes.positions(matrix, i) for i in (-2, -1)),
    )
    is_read = rows <= columns if upper else rows >= columns
    return guided(where(is_read, matrix, mirrored), (matrix + mirrored) * 0.5)


def cholesky(matrix: Node, upper: bool) -> tuple[Node, Node]:
    """The factor, and `info`."""
    order, rest = order_of(matrix), symmetric(matrix, upper)
    rows, fails = [], []
    for step in range(order):
        top = shapes.select(rest, -2, 0)
        fails.append(~(_head(top) > 0))
        row = top / p.apply("sqrt", _head(top))
        zeros = shapes.full(row.graph, (*row.shape[:-1], step), 0, row.dtype)
        rows.append(shapes.concat([zeros, row], -1))
        outer = shapes.unsqueeze(_tail(row), -1) * shapes.unsqueeze(_tail(row), -2)
        rest = _tail(shapes.sliced(rest, -2, 1)) - outer
    return shapes.stack(rows, -2 if upper else -1), _first_failure(fails)


def exponential(given: Node) -> Node:
    """Taylor's series of a matrix that is halved to a norm of 1/4, squared as often. In float64."""
    matrix = p.cast(given, "float64")
    unit, last = identity_like(matrix), matrix.rank - 1
    norm = p.reduce("max", p.reduce("sum", magnitude(p.detach(matrix)), [last]), [last - 1])
    halvings = where(is_finite(norm), clamp(ceil(p.apply("log2", norm)) + 2, 0), 0)
    small, series = matrix * p.apply("pow", 0.5, halvings), unit
    for degree in range(_DEGREE_OF_SERIES, 0, -1):
        series = unit + matmul(small, series) * (1 / degree)

    def square(carried: Sequence[Node]) -> list[Node]:
        _, left, power = carried
        # The square of a matrix that is done might overflow, and spoil its derivative.
        factor = where(left > 0, power, unit)
        return [~scans.all_of(left <= 1), left - 1, matmul(power, factor)]

    first = [~scans.all_of(halvings <= 0), halvings, series]
    return p.cast(scans.loop(square, first, scans.MOST_TURNS)[2], given.dtype)
