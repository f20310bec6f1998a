"""Determinants, factors and linear systems of matrices, which lie in the last two axes."""

from __future__ import annotations

import functools
import math
from typing import Sequence

from ferrule._native.builders import shapes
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
from ferrule._native.errors import NotLowerable, WrongKind
from ferrule._native.ir import Graph, Node, Size, scans
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions import matrices as steps
from ferrule._native.ir.definitions.matrices import Form, factor

#: Up to this order the elimination is written out, so that it joins the arithmetic around it.
_LARGEST_WRITTEN_OUT = 4
_LARGEST_CLOSED_FORM = 3
#: The series of the exponential is a polynomial in this power, with as many terms.
_STRIDE_OF_SERIES = 4
#: The binary logarithm of the norm up to which that series is exact.
_REACH_OF_SERIES = {"float32": 1, "float64": -0.5}


def identity(graph: Graph, rows: Size, columns: Size, dtype: str) -> Node:
    return p.cast(equal(*shapes.diagonals(shapes.full(graph, (rows, columns), 0, dtype))), dtype)


def require_real(matrix: Node) -> None:
    shapes.axis_of(matrix, -2)
    if not matrix.is_real:
        raise NotLowerable(f"it factors a matrix of {matrix.dtype} values")


def require_square(matrix: Node) -> None:
    require_real(matrix)
    matrix.graph.conditions.require_equal(matrix.shape[-2], matrix.shape[-1])


def _is_written_out(matrix: Node) -> bool:
    require_square(matrix)
    return isinstance(order := matrix.shape[-1], int) and 0 < order <= _LARGEST_WRITTEN_OUT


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
    """Written out, it has two derivatives at a singular matrix too. That works in float64,
    since the terms of the closed form cancel more than those of the elimination."""
    if not _is_written_out(matrix):
        return shapes.squeeze(factor(matrix, "lu", "determinant"), [-2, -1])
    rows, factors = shapes.unbind(p.cast(matrix, "float64"), -2), []
    while len(rows) > _LARGEST_CLOSED_FORM:
        top, rows, is_odd = _eliminated(_with_zero_column_last(_with_zero_column_last(rows)))
        factors.append(where(is_odd, -_head(top), _head(top)))
    rest = _by_cofactors([shapes.split(row, -1, [1] * len(rows)) for row in rows])
    return p.cast(shapes.squeeze(functools.reduce(Node.__mul__, factors, rest), -1), matrix.dtype)


def _triangle(block: Node) -> tuple[list[Node], list[Node]]:
    """Each pivot's row from the pivot on, and whether it took an odd number of exchanges."""
    rows, tops, parities = shapes.unbind(block, -2), [], []
    while rows:
        top, rows, is_odd = _eliminated(rows)
        tops.append(top)
        parities.append(is_odd)
    return tops, parities


def sign_and_log_determinant(matrix: Node) -> tuple[Node, Node]:
    last = [matrix.rank - 2]
    if _is_written_out(matrix):
        signed = [where(odd, -_head(top), _head(top)) for top, odd in zip(*_triangle(matrix))]
        pivots = shapes.concat(signed, -1)
        logarithm = p.reduce("sum", p.apply("log", magnitude(pivots)), last)
    else:
        pivots = shapes.diagonal(factor(matrix, "lu", "triangles"))
        places = shapes.squeeze(factor(matrix, "lu", "pivots"), -2)
        stays = equal(places, p.cast(shapes.positions(places, -1), places.dtype))
        pivots = where(stays, pivots, -pivots)
        logarithm = shapes.squeeze(factor(matrix, "lu", "log_determinant"), -2)
    signs = p.reduce("product", sign(p.detach(pivots)), last)
    return shapes.squeeze(signs, -1), shapes.squeeze(logarithm, -1)


def first_failure(holds: Node) -> Node:
    """LAPACK's `info`: the first step along the last axis that failed, counted from 1, or 0."""
    count = holds.shape[-1]
    places = where(holds, count, shapes.positions(holds, -1))
    first = shapes.squeeze(p.reduce("min", places, [holds.rank - 1]), -1)
    return where(first < count, first + 1, 0)


def _of_one_rank(matrix: Node, sides: Node) -> list[Node]:
    require_square(matrix)
    if matrix.dtype != sides.dtype:
        raise WrongKind(matrix.dtype, sides.dtype)
    matrix.graph.conditions.require_equal(matrix.shape[-1], sides.shape[shapes.axis_of(sides, -2)])
    return [p.with_rank(x, max(matrix.rank, sides.rank)) for x in (matrix, sides)]


def _by_elimination(matrix: Node, sides: Node) -> tuple[Node, Node]:
    """The solution and the pivots."""
    corners = [p.take_region(x, [0] * x.rank, (*x.shape[:-2], 1, 1)) for x in (matrix, sides)]
    lead = p.broadcast_shape(corners)[:-2]
    both = shapes.concat([p.expand(x, (*lead, *x.shape[-2:])) for x in (matrix, sides)], -1)
    tops = _triangle(both)[0]
    solved: list[Node] = []
    for row in reversed(tops):
        rest = shapes.sliced(row, -1, len(solved) + 1)
        for column, known in enumerate(solved, 1):
            rest = rest - shapes.narrow(row, -1, column, 1) * known
        solved.insert(0, rest / _head(row))
    pivots = shapes.concat(list(map(_head, tops)), -1)
    return shapes.stack(solved, -2), p.take_region(pivots, [0] * pivots.rank, matrix.shape[:-1])


def solve(matrix: Node, sides: Node) -> tuple[Node, Node]:
    """x, for which `matrix @ x` is `sides`, and for each step whether its pivot is not zero. The
    leading axes broadcast."""
    lead, pair = matrix.shape[:-2], _of_one_rank(matrix, sides)
    if _is_written_out(matrix):
        x, pivots = _by_elimination(*pair)
    else:
        x, pivots = steps.solve_by_lu(*pair), shapes.diagonal(factor(pair[0], "lu", "triangles"))
    return x, not_equal(p.reshape(pivots, (*lead, matrix.shape[-1])), 0)


def identity_like(matrix: Node) -> Node:
    require_square(matrix)
    return identity(matrix.graph, matrix.shape[-1], matrix.shape[-1], matrix.dtype)


def solve_triangular(matrix: Node, sides: Node, upper: bool, is_unit: bool = False) -> Node:
    """It reads one triangle, and not even its diagonal if that `is_unit`."""
    form = Form(lower=True, unit_lower=is_unit)
    return steps.solve(*_of_one_rank(matrix, sides), form=form.transposed if upper else form)


def cholesky(matrix: Node) -> tuple[Node, Node]:
    """The lower factor, and for each step whether its pivot is positive."""
    require_square(matrix)
    lower = factor(matrix, "cholesky", "factor")
    return lower, shapes.diagonal(lower) > 0


def solve_by_cholesky(lower: Node, sides: Node) -> Node:
    """As in torch, the result reads one triangle, and the derivative is by all of `lower`."""
    lower, sides = _of_one_rank(lower, sides)
    upper, is_read = (
        shapes.transpose(lower),
        shapes.positions(lower, -2) >= shapes.positions(lower, -1),
    )
    triangles = guided(where(is_read, lower, upper), matmul(lower, upper))
    return steps.solve(triangles, sides, form=Form(lower=True, upper=True))


def _norm(matrix: Node) -> Node:
    sums = p.reduce("sum", magnitude(p.detach(matrix)), [matrix.rank - 1])
    return p.reduce("max", sums, [matrix.rank - 2])


def exponential(matrix: Node) -> Node:
    """Taylor's series of a matrix that is halved until it is small, squared as often."""
    unit, norm, stride = identity_like(matrix), _norm(matrix), _STRIDE_OF_SERIES
    needed = ceil(p.apply("log2", norm) - _REACH_OF_SERIES[matrix.dtype])
    halvings = where(is_finite(norm), clamp(needed, 0), 0)
    powers = [unit, matrix * p.apply("pow", 0.5, halvings)]
    while len(powers) <= stride:
        powers.append(matmul(powers[-1], powers[1]))
    # Paterson and Stockmeyer's order takes the fewest products.
    series = powers[stride] * (1 / math.factorial(stride * stride))
    for start in reversed(range(0, stride * stride, stride)):
        for degree in reversed(range(stride)):
            series = series + powers[degree] * (1 / math.factorial(start + degree))
        series = matmul(series, powers[stride]) if start else series

    def square(carried: Sequence[Node]) -> list[Node]:
        _, left, power = carried
        # The square of a matrix that is done might overflow, and spoil its derivative.
        factor = where(left > 0, power, unit)
        return [~scans.all_of(left <= 1), left - 1, matmul(power, factor)]

    first = [~scans.all_of(halvings <= 0), halvings, series]
    return scans.loop(square, first, scans.MOST_TURNS)[2]
