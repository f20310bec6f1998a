"""Eigenvalues of symmetric matrices, singular values of any, and what is made of those."""

from __future__ import annotations

import numpy as np

from ferrule._native.builders import matrices, shapes
from ferrule._native.builders.elementwise import Check, equal, magnitude, where
from ferrule._native.builders.products import matmul
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.matrices import factor, pseudo_inverse

_UNSETTLED = "the model takes the eigenvalues or singular values of a matrix that is not finite"


def _checked(values: Node, check: Check) -> Node:
    check(equal(values, values), _UNSETTLED)
    return shapes.squeeze(values, -2)


def decomposed(matrix: Node, upper: bool, check: Check) -> tuple[Node, Node]:
    """The values in ascending order, and the vectors as columns. One triangle is read."""
    matrices.require_square(matrix)
    method = "upper_eigen" if upper else "eigen"
    values = _checked(factor(matrix, method, "eigenvalues"), check)
    return values, factor(matrix, method, "eigenvectors")


def singular(matrix: Node, is_full: bool, check: Check) -> tuple[Node, Node, Node]:
    """The left vectors, the values in descending order, and the right vectors."""
    matrices.require_real(matrix)
    conditions, (rows, columns) = matrix.graph.conditions, matrix.shape[-2:]
    is_square = conditions.decide_equal(rows, columns)
    if not is_square and conditions.decide_at_least(columns, rows):
        right, values, left = singular(shapes.transpose(matrix), is_full, check)
        return left, values, right
    left = factor(matrix, "svd", "left")
    if is_full and not is_square:
        left = shapes.concat([left, factor(matrix, "svd", "complement")], -1)
    values = _checked(factor(matrix, "svd", "singular_values"), check)
    return left, values, factor(matrix, "svd", "right")


def generalised_inverse(
    matrix: Node, absolute: Node | None, relative: Node | None, is_symmetric: bool, check: Check
) -> Node:
    """Moore and Penrose's. Singular values up to either tolerance count as zero."""
    if is_symmetric:
        values, left = decomposed(p.detach(matrix), False, check)
        right = left
    else:
        left, values, right = singular(p.detach(matrix), False, check)
    if relative is None:
        rows, columns = (p.scalar_like(matrix, extent) for extent in matrix.shape[-2:])
        relative = p.apply("maximum", rows, columns) * float(np.finfo(matrix.dtype).eps)
        relative = relative if absolute is None else where(absolute > 0, 0, relative)
    largest = p.reduce("max", magnitude(values), [values.rank - 1])
    bound = shapes.unsqueeze(relative, -1) * largest
    if absolute is not None:
        bound = p.apply("maximum", bound, shapes.unsqueeze(absolute, -1))
    inverses = where(magnitude(values) > bound, 1 / values, 0)
    value = matmul(right * shapes.unsqueeze(inverses, -2), shapes.transpose(left))
    return pseudo_inverse(p.detach(value), matrix)
