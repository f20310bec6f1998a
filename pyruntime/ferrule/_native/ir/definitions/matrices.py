"""The primitives for matrices in the last two axes: `factor`, `solve` and `pseudo_inverse`.

A `factor` node is one result of a method. One step computes all that a program has of the same
matrix and method, and the derivatives are made of those results again, so they reach any order.

    cholesky            factor: the lower one, from the lower triangle
    lu                  triangles, pivots, determinant, log_determinant (of its magnitude)
    eigen, upper_eigen  eigenvalues in ascending order, eigenvectors; from one triangle
    svd                 singular_values in descending order, left, right, and the complement that
                        makes `left` square; for no more columns than rows

Vectors are columns, and values and pivots are one row. A matrix that is not finite has NaN for its
eigenvalues and singular values.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions import factors
from ferrule._native.ir.definitions.common import common_dtype, common_shape, plus, summed_to
from ferrule._native.ir.definitions.elementwise import equal, where
from ferrule._native.ir.evaluate import Call, wide
from ferrule._native.ir.node import Node
from ferrule._native.ir.sizes import Shape
from ferrule._native.ir.table import define


class Form(NamedTuple):
    """What `solve` substitutes in: the lower triangle, and then the upper one. Each may be left
    out, or have ones in place of its diagonal. With both, they are the factors of a matrix."""

    lower: bool = False
    upper: bool = False
    unit_lower: bool = False
    unit_upper: bool = False

    @property
    def transposed(self) -> Form:
        return Form(self.upper, self.lower, self.unit_upper, self.unit_lower)


LU = Form(lower=True, upper=True, unit_lower=True)


def _shape_of(x: Node, name: str) -> Shape:
    *lead, rows, columns = x.shape
    if name in ("determinant", "log_determinant"):
        return (*lead, 1, 1)
    if name in ("pivots", "eigenvalues", "singular_values"):
        return (*lead, 1, columns)
    if name == "complement":
        return (*lead, rows, rows - columns)
    return (*lead, columns, columns) if name == "right" else x.shape


def _once_for_each(x: Node) -> Node:
    """Without the leading axes along which the matrices repeat."""
    own = p.unexpanded(x)
    return p.expand(own, (*own.shape[:-2], *x.shape[-2:]))


def factor(x: Node, method: str, name: str) -> Node:
    own = _once_for_each(x)
    node = x.graph.node("factor", [own], x.dtype, _shape_of(own, name), method=method, name=name)
    return p.expand(node, _shape_of(x, name))


def solve(triangles: Node, sides: Node, *pivots: Node, form: Form) -> Node:
    """Of one rank, with leading axes that broadcast. If the form has both triangles, the derivative
    of `triangles` must be that of the matrix whose factors they are."""
    inputs = [_once_for_each(x) for x in (triangles, sides, *pivots)]
    node = sides.graph.node("solve", inputs, sides.dtype, _solved_shape(inputs), form=form)
    return p.expand(node, _solved_shape([triangles, sides]))


def _solved_shape(inputs: Sequence[Node]) -> Shape:
    corners = [p.take_region(x, [0] * x.rank, (*x.shape[:-2], 1, 1)) for x in inputs]
    return (*p.broadcast_shape(corners)[:-2], *inputs[1].shape[-2:])


def solve_by_lu(x: Node, sides: Node, triangles: Node | None = None) -> Node:
    triangles = p.apply("guided", triangles or factor(x, "lu", "triangles"), x)
    return solve(triangles, sides, factor(x, "lu", "pivots"), form=LU)


def pseudo_inverse(value: Node, x: Node) -> Node:
    """`value`, which must be that of x. Repeated singular values leave its derivatives finite."""
    return x.graph.node("pseudo_inverse", [value, x], x.dtype, value.shape)


# ---- What the derivatives are made of ----


def transposed(x: Node) -> Node:
    return p.permute(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _times(a: Node, *others: Node) -> Node:
    for b in others:
        rows = p.reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
        columns = p.reshape(transposed(b), (*b.shape[:-2], 1, b.shape[-1], b.shape[-2]))
        product = p.contract(rows, columns, [a.rank])
        a = p.reshape(product, product.shape[:-1])
    return a


def _below_diagonal(x: Node) -> Node:
    """By how many rows each element of a matrix like x is."""
    places = p.reshape(x.graph.iota(x.shape[-1]), (*[1] * (x.rank - 1), x.shape[-1]))
    return transposed(places) - places


def _symmetric(x: Node) -> Node:
    return (x + transposed(x)) * 0.5


def _over_gaps(x: Node, values: Node) -> Node:
    """Element (i, j) over value j less value i, with zeros on the diagonal."""
    is_diagonal = equal(_below_diagonal(x), 0)
    return where(is_diagonal, 0, x / where(is_diagonal, 1, values - transposed(values)))


def _sibling(node: Node, name: str) -> Node:
    return factor(node.inputs[0], node["method"], name)


def _vectors(node: Node) -> tuple[Node, Node]:
    """The left and the right ones."""
    if node["method"] == "svd":
        return _sibling(node, "left"), _sibling(node, "right")
    return _sibling(node, "eigenvectors"), _sibling(node, "eigenvectors")


def _is_tall(x: Node) -> bool:
    return not x.graph.conditions.same(*x.shape[-2:])


def _slope_of_determinant(node: Node) -> Node:
    """A pivot of zero counts as a small one, so that a singular matrix gets its cofactors."""
    (x,), last = node.inputs, node.rank - 1
    is_diagonal = equal(_below_diagonal(x), 0)
    unit = p.cast(is_diagonal, x.dtype)
    if node["name"] == "log_determinant":
        return transposed(solve_by_lu(x, unit))
    triangles, kind = _sibling(node, "triangles"), np.finfo(x.dtype)
    largest = p.reduce("max", p.apply("abs", triangles), [last - 1, last])
    small = where(equal(largest, 0), float(kind.eps), largest * float(kind.eps))
    triangles = where(is_diagonal & equal(triangles, 0), small, triangles)
    diagonal = p.reduce("sum", where(is_diagonal, triangles, 0), [last - 1])
    stays = equal(_sibling(node, "pivots"), p.cast(x.graph.iota(x.shape[-1]), x.dtype))
    determinant = p.reduce("product", where(stays, diagonal, -diagonal), [last])
    return transposed(solve_by_lu(x, unit, triangles)) * p.apply("guided", determinant, node)


def _halved_triangle(x: Node) -> Node:
    """The lower one, with half of the diagonal."""
    below = _below_diagonal(x)
    return where(below > 0, x, where(below < 0, 0, x * 0.5))


def _between_inverses(triangle: Node, x: Node, form: Form) -> Node:
    return solve(triangle, transposed(solve(triangle, x, form=form)), form=form)


def _factor_tangent(node: Node, changes: Sequence[Node]) -> Node | None:
    (change,), name, last = changes, node["name"], node.rank - 1
    if name in ("triangles", "pivots", "complement"):
        return None
    if name == "factor":
        inner = _between_inverses(node, _symmetric(change), Form(lower=True))
        return _times(node, _halved_triangle(inner))
    if node["method"] == "lu":
        return p.contract(_slope_of_determinant(node), change, [last - 1, last])
    left, right = _vectors(node)
    moved = _times(change, right)
    if name in ("eigenvalues", "singular_values"):
        return p.contract(left, moved, [last - 1])
    inner = _times(transposed(left), moved)
    if name == "eigenvectors":
        return _times(node, _over_gaps(_symmetric(inner), _sibling(node, "eigenvalues")))
    values = _sibling(node, "singular_values")
    scaled = inner * (values if name == "left" else transposed(values))
    turned = _times(node, _over_gaps(scaled + transposed(scaled), values * values))
    if name == "left" and _is_tall(node):
        return turned + (moved - _times(left, inner)) / values
    return turned


def _factor_adjoint(node: Node, adjoint: Node, place: int) -> Node | None:
    name = node["name"]
    if name in ("triangles", "pivots", "complement"):
        return None
    if name == "factor":
        inner = _symmetric(_halved_triangle(_times(transposed(node), adjoint)))
        return _between_inverses(transposed(node), inner, Form(upper=True))
    if node["method"] == "lu":
        return _slope_of_determinant(node) * adjoint
    left, right = _vectors(node)
    if name in ("eigenvalues", "singular_values"):
        return _times(left * adjoint, transposed(right))
    inner = _times(transposed(node), adjoint)
    skew = inner - transposed(inner)
    if name == "eigenvectors":
        mixing = _over_gaps(skew * 0.5, _sibling(node, "eigenvalues"))
        return _times(left, mixing, transposed(right))
    values = _sibling(node, "singular_values")
    mixing = _over_gaps(skew, values * values) * (values if name == "left" else transposed(values))
    turned = _times(left, mixing)
    if name == "left" and _is_tall(node):
        turned = turned + (adjoint - _times(left, inner)) / values
    return _times(turned, transposed(right))


def _as_far_as_read(x: Node, form: Form) -> Node:
    if form.lower and form.upper:
        return x
    inside = _below_diagonal(x) if form.lower else -_below_diagonal(x)
    return where(inside >= int(form.unit_lower or form.unit_upper), x, 0)


def _solve_tangent(node: Node, changes: Sequence[Node | None]) -> Node | None:
    (triangles, _, *pivots), form = node.inputs, node["form"]
    sides = plus(changes[1], changes[0] and -_times(_as_far_as_read(changes[0], form), node))
    return sides and solve(triangles, sides, *pivots, form=form)


def _solve_adjoint(node: Node, adjoint: Node, place: int) -> Node | None:
    (triangles, sides, *pivots), form = node.inputs, node["form"]
    solved = solve(transposed(triangles), adjoint, *pivots, form=form.transposed)
    if place:
        return summed_to(solved, sides.shape) if place == 1 else None
    rows = p.reshape(-solved, (*solved.shape[:-1], 1, solved.shape[-1]))
    columns = p.reshape(node, (*node.shape[:-2], 1, *node.shape[-2:]))
    shared = [axis for axis, extent in enumerate(triangles.shape[:-2]) if extent == 1]
    outer = p.contract(rows, columns, [*shared, node.rank])
    return _as_far_as_read(p.reshape(outer, outer.shape[:-1]), form)


def _through_smaller_square(a: Node, b: Node, c: Node) -> Node:
    """The product of a matrix, one of the transposed shape, and one like the first."""
    is_wide = a.graph.conditions.is_at_least(a.shape[-1], a.shape[-2])
    return _times(a, b, c) if is_wide else _times(a, _times(b, c))


def _through_pseudo_inverse(inverse: Node, change: Node, first: Node, second: Node) -> Node:
    """Golub and Pereyra's formula, for a rank that stays. The last two are the matrix and its
    inverse, whose products project. With those exchanged, it is its own adjoint."""
    product = _through_smaller_square
    of_rows = product(inverse, transposed(inverse), transposed(change))
    of_columns = product(transposed(change), transposed(inverse), inverse)
    projected = product(of_rows, first, second) + product(second, first, of_columns)
    return of_rows + of_columns - projected - product(inverse, change, inverse)


def _solution(call: Call, triangles: np.ndarray, x: np.ndarray, *pivots: np.ndarray) -> np.ndarray:
    form, x = call.node["form"], np.broadcast_to(wide(x), call.shape)
    if pivots and form.unit_lower:
        x = factors.swapped(x, pivots[0], backwards=False)
    if form.lower:
        x = factors.substituted(triangles, x, form.unit_lower)
    if form.upper:
        x = factors.substituted(triangles[..., ::-1, ::-1], x[..., ::-1, :], form.unit_upper)
        x = x[..., ::-1, :]
    return factors.swapped(x, pivots[0], backwards=True) if pivots and form.unit_upper else x


def _last_two(node: Node) -> list[int]:
    return [node.rank - 2, node.rank - 1]


def _build_factor(node: Node, x: Node) -> Node:
    return factor(x, **node.attributes)


def _build_solve(node: Node, *inputs: Node) -> Node:
    return solve(*inputs, **node.attributes)


# fmt: off
define(
    "factor", "matrix", "method", "name",
    dtype=common_dtype,
    shape=lambda node, x: _shape_of(x, node["name"]),
    meaning=lambda call, x: factors.result(wide(x), **call.node.attributes),
    build=_build_factor,
    tangent=_factor_tangent,
    adjoint=_factor_adjoint,
    stacked=_build_factor,
    touched=_last_two,
)
define(
    "solve", "matrix", "form",
    dtype=common_dtype,
    shape=lambda node, *inputs: (
        *common_shape(node, *inputs, without=_last_two(node))[:-2], *inputs[1].shape[-2:]
    ),
    meaning=_solution,
    build=_build_solve,
    tangent=_solve_tangent,
    adjoint=_solve_adjoint,
    stacked=_build_solve,
    touched=_last_two,
)
define(
    "pseudo_inverse", "matrix",
    dtype=common_dtype,
    shape=lambda node, value, x: value.shape,
    meaning=lambda call, value, x: value,
    build=lambda node, value, x: pseudo_inverse(value, x),
    tangent=lambda node, changes: (
        changes[1] and _through_pseudo_inverse(node, changes[1], node.inputs[1], node)
    ),
    adjoint=lambda node, adjoint, place: (
        _through_pseudo_inverse(transposed(node), adjoint, node, node.inputs[1]) if place else None
    ),
    stacked=lambda node, value, x: pseudo_inverse(value, x),
    touched=_last_two,
)
