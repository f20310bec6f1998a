"""Applies a large constant one factor at a time, where it is a product with a sparse factor.

MACE multiplies a table of couplings with the weights of every chemical element and channel. That
product has many times the elements of the whole model, and far fewer zeros than the table.
"""

from __future__ import annotations

import math

from ferrule._native.ir import Node, facts
from ferrule._native.ir import primitives as p
from ferrule._native.passes.rewrites.views import kept_axes, moved, under_views
from ferrule._native.rows.numbering import row_shape

_LARGE_PRODUCT, _LEAST_GROWTH = 1 << 20, 4
_SPARSE_FACTOR = 0.98


def row_size(node: Node) -> int:
    return math.prod(row_shape(node.shape, {}))


def _factors_of(constant: Node) -> list[Node] | None:
    """With the constant's axes, and a last one along which their product is summed."""
    base, views = under_views(constant)
    if base.op != "contract" or len(base["axes"]) != 1:
        return None
    if row_size(base) < max(_LARGE_PRODUCT, _LEAST_GROWTH * sum(map(row_size, base.inputs))):
        return None
    axes = {**kept_axes(base, views), base["axes"][0]: constant.rank}
    a, b = (moved(factor, axes, constant.rank + 1) for factor in base.inputs)
    return [a, b] if a and b else None


def by_factors(node: Node, widest_row: int) -> Node | None:
    """A `contract` with such a constant as two, unless the rows between them would be too wide."""
    x, constant = sorted(node.inputs, key=lambda each: each.is_constant)
    factors = _factors_of(constant) if constant.is_constant else None
    if factors is None:
        return None
    x = p.reshape(x, (*x.shape, 1))

    def halfway(first: Node, second: Node) -> Node:
        return p.contract(x, first, [axis for axis in node["axes"] if second.shape[axis] == 1])

    first, second = min(factors, factors[::-1], key=lambda pair: row_size(halfway(*pair)))
    between = halfway(first, second)
    if row_size(between) > widest_row:
        return None
    a, b = (facts.has_share_of_zeros(factor, _SPARSE_FACTOR) for factor in factors)
    if not facts.is_true(a | b):
        return None
    return p.reshape(p.contract(between, second, [*node["axes"], node.rank]), node.shape)
