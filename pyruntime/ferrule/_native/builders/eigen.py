"""Eigenvalues and eigenvectors of small symmetric matrices, by Jacobi's rotations in float64.

A matrix that is diagonal turns no further, so it has the same result in any batch. Derivatives do
not follow the rotations: they are those of perturbation theory, up to the second.
"""

from __future__ import annotations

import functools
import itertools
from typing import Sequence

import numpy as np

from ferrule._native.builders import matrices, shapes, sorting
from ferrule._native.builders.elementwise import Check, equal, guided, magnitude, where
from ferrule._native.builders.products import matmul
from ferrule._native.ir import Node, scans
from ferrule._native.ir import primitives as p

UNSETTLED = "the model takes the eigenvalues of a matrix that is not finite, or finds none"

#: Beyond this, LAPACK in torch is faster by far.
_LARGEST_ORDER = 32
#: The sweeps for the orders whose rotations are written out, entry by entry.
_WRITTEN_OUT = {1: 0, 2: 1, 3: 5}
#: Beside a largest entry of 1: what is not worth a rotation, or a sweep, and what may be left.
_NEGLIGIBLE, _SETTLED, _LEFT_OVER = 2.0**-54, 2.0**-51, 1e-12
_MOST_SWEEPS = 60


def bearing(order: int) -> np.ndarray:
    """A vector's sign is open. Ours points along this, to which no symmetry makes it normal."""
    return np.exp(np.sin(np.arange(1.0, order + 1)))


def _rotation(first: Node, second: Node, between: Node) -> tuple[Node, Node, Node]:
    """The cosine, sine and tangent of the least angle that makes `between` zero."""
    gap, twice = second - first, between * 2
    reach = magnitude(gap) + p.apply("sqrt", gap * gap + twice * twice)
    tangent = where(magnitude(between) < _NEGLIGIBLE, 0, where(gap < 0, -twice, twice) / reach)
    cosine = 1 / p.apply("sqrt", tangent * tangent + 1)
    return cosine, tangent * cosine, tangent


def _turned(x: Node, y: Node, cosine: Node, sine: Node) -> tuple[Node, Node]:
    return cosine * x - sine * y, sine * x + cosine * y


def _by_entries(matrix: Node, order: int) -> tuple[Node, Node, Node]:
    """The sorted values, the vectors as rows, and the largest entry left beside the diagonal."""
    a = [shapes.unbind(row, -1) for row in shapes.unbind(matrix, -2)]
    values, zero = [a[i][i] for i in range(order)], shapes.full_like(a[0][0], 0)
    vectors = [[shapes.full_like(zero, i == j) for j in range(order)] for i in range(order)]
    pairs = list(itertools.combinations(range(order), 2))
    beside = {frozenset((i, j)): a[j][i] for i, j in pairs}
    for i, j in pairs * _WRITTEN_OUT[order]:
        between, beside[frozenset((i, j))] = beside[frozenset((i, j))], zero
        *angle, tangent = _rotation(values[i], values[j], between)
        values[i], values[j] = values[i] - tangent * between, values[j] + tangent * between
        for k in range(order):
            vectors[i][k], vectors[j][k] = _turned(vectors[i][k], vectors[j][k], *angle)
            if k not in (i, j):
                one, other = frozenset((i, k)), frozenset((j, k))
                beside[one], beside[other] = _turned(beside[one], beside[other], *angle)
    rows = [[value, *vector] for value, vector in zip(values, vectors)]
    for i, j in pairs:
        swaps, both = rows[j][0] < rows[i][0], list(zip(rows[i], rows[j]))
        rows[i] = [where(swaps, y, x) for x, y in both]
        rows[j] = [where(swaps, x, y) for x, y in both]
    left = functools.reduce(Node.__add__, map(magnitude, beside.values()), values[0] * 0)
    stacked = shapes.stack([shapes.stack(row[1:], -1) for row in rows], -2)
    return shapes.stack([row[0] for row in rows], -1), stacked, left


def _round(matrix: Node, vectors: Node, is_open: Node) -> list[Node]:
    """Rotates each row of the first half with its like in the second. Then all but the first move
    on, as in a tournament, so that a sweep has every pair and ends in the order of its start."""
    half = matrices.order_of(matrix) // 2
    first, second = shapes.split(shapes.diagonal(matrix), -1, [half, half])
    angle = _rotation(first, second, where(is_open, shapes.diagonal(matrix, half), 0))[:2]

    def moved(x: Node) -> Node:
        factors = (shapes.unsqueeze(each, -1) for each in angle)
        top, bottom = shapes.split(x, -2, [half, half])
        top, bottom = _turned(top, bottom, *factors)
        fixed, middle, last = shapes.split(top, -2, [1, half - 2, 1])
        rising, rest = shapes.split(bottom, -2, [1, half - 1])
        return shapes.concat([fixed, rising, middle, rest, last], -2)

    # What rounding leaves of the entries that were made zero would keep a cluster turning.
    former = np.r_[0, half, 1 : half - 1, half + 1 : 2 * half, half - 1]
    is_cleared = matrix.graph.constant(abs(former[:, None] - former) == half)
    return [where(is_cleared, 0, moved(shapes.transpose(moved(matrix)))), moved(vectors)]


def _by_rounds(matrix: Node, order: int) -> tuple[Node, Node, Node]:
    """As `_by_entries`. An odd order gets a row and a column of zeros, which never mix in."""
    graph, even = matrix.graph, order + order % 2
    shape = (*matrix.shape[:-2], even, even)
    padded = p.update(shapes.full(graph, shape, 0, "float64"), matrix, [0] * matrix.rank)
    unit = matrices.identity(graph, even, even, "float64")

    def largest_beside(x: Node) -> Node:
        return shapes.squeeze(
            p.reduce("max", magnitude(x * (1 - unit)), [x.rank - 2, x.rank - 1]), -1
        )

    def sweep(carried: Sequence[Node]) -> list[Node]:
        is_open = largest_beside(carried[1]) > _SETTLED
        (x, vectors), _ = scans.scan(
            lambda pair, _: (_round(pair[0], pair[1], is_open), []),
            carried[1:],
            [graph.iota(even - 1)],
        )
        return [~scans.all_of(~(largest_beside(x) > _SETTLED)), x, vectors]

    first = [graph.constant(True), padded, p.expand(unit, shape)]
    _, padded, vectors = scans.loop(sweep, first, _MOST_SWEEPS)
    left = largest_beside(padded)
    values, places = sorting.ranked(
        shapes.narrow(shapes.diagonal(padded), -1, 0, order), -1, 0, order
    )
    vectors = p.take_region(vectors, [0] * matrix.rank, matrix.shape)
    return values, p.gather(vectors, shapes.unsqueeze(places, -1), matrix.rank - 2), left


def _perturbed(values: Node, vectors: Node, matrix: Node) -> tuple[Node, Node]:
    """Where two values are equal, only the values' first derivative is finite, as in torch."""
    rows, order = matrix.rank - 2, matrix.shape[-1]
    change = matmul(shapes.transpose(vectors), matmul(matrix - p.detach(matrix), vectors))
    is_diagonal = matrices.identity(matrix.graph, order, order, "bool")
    gaps = shapes.unsqueeze(values, -2) - shapes.unsqueeze(values, -1)
    is_tie, shift = equal(gaps, 0), shapes.diagonal(change)
    # At 0, this power has a slope of 0 and no second derivative.
    kink = p.apply("pow", magnitude(where(is_tie & ~is_diagonal, change, 1)), 1.75)
    repulsion = kink + change * change * where(is_tie, 0, 1 / gaps)
    moved_values = shift + shapes.squeeze(p.reduce("sum", repulsion, [rows]), rows)

    closeness = where(is_diagonal, 0, 1 / gaps)
    first = change * closeness
    second = (matmul(change, first) - first * shapes.unsqueeze(shift, -2)) * closeness
    mixing = where(is_diagonal, p.reduce("sum", first * first, [rows]) * -0.5, first + second)
    return guided(values, moved_values), guided(vectors, matmul(vectors, mixing))


def decomposed(given: Node, upper: bool, check: Check) -> tuple[Node, Node]:
    """The values in ascending order, and the vectors as columns. One triangle is read."""
    order = matrices.order_of(given, _LARGEST_ORDER)
    matrix = matrices.symmetric(p.cast(given, "float64"), upper)
    fixed, last = p.detach(matrix), matrix.rank - 1
    scale = p.apply("maximum", p.reduce("max", magnitude(fixed), [last - 1, last]), 1e-300)
    rotate = _by_entries if order in _WRITTEN_OUT else _by_rounds
    values, rows, left = rotate(fixed / scale, order)
    check(left <= _LEFT_OVER, UNSETTLED)
    along = p.reduce("sum", rows * matrix.graph.constant(bearing(order)), [last])
    vectors = shapes.transpose(where(along < 0, -rows, rows))
    values, vectors = _perturbed(values * shapes.squeeze(scale, -1), vectors, matrix)
    return p.cast(values, given.dtype), p.cast(vectors, given.dtype)


def singular_values(matrix: Node, check: Check) -> Node:
    """In descending order. They are the positive eigenvalues of [[0, A], [A', 0]]."""
    rows, columns = map(matrix.graph.conditions.fix, matrix.shape[-2:])
    shape = (*matrix.shape[:-2], rows + columns, rows + columns)
    whole = shapes.full(matrix.graph, shape, 0, matrix.dtype)
    whole = p.update(whole, matrix, [*[0] * (matrix.rank - 1), rows])
    whole = p.update(whole, shapes.transpose(matrix), [*[0] * (matrix.rank - 2), rows, 0])
    values = shapes.flip(decomposed(whole, False, check)[0], -1)
    return magnitude(shapes.narrow(values, -1, 0, min(rows, columns)))
