"""Interpolation along one axis. A front end says where the new points lie, in the old indices."""

from __future__ import annotations

import functools
import operator
from fractions import Fraction

import numpy as np

from ferrule._native.builders import padding, shapes
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p

#: A factor is taken for a fraction after trying every extent up to this one.
_LONGEST_TRIED = 2**16


def scaled_extent(x: Node, axis: int, factor: float, dtype: str = "float64") -> Size:
    """`floor(extent * factor)`, with the product rounded to `dtype`."""
    graph, extent, real = x.graph, x.shape[axis], np.dtype(dtype).type
    if isinstance(extent, int):
        return int(real(extent) * real(factor))
    ratio, tried = Fraction(factor).limit_denominator(1024), np.arange(_LONGEST_TRIED + 1)
    rounded = np.floor(tried.astype(dtype) * real(factor))
    if not np.array_equal(rounded, tried * ratio.numerator // ratio.denominator):
        return graph.measure(p.cast(shapes.scalar(graph, extent, dtype) * factor, "int64"))
    if ratio != factor:
        graph.conditions.require_at_least(_LONGEST_TRIED, extent)
    return extent * ratio.numerator // ratio.denominator


def take(x: Node, axis: int, places: Node) -> Node:
    """The elements at a vector of whole places, each moved to the nearer end if it is outside."""
    x.graph.conditions.require_at_least(x.shape[axis], 1)
    places = p.apply("minimum", p.apply("maximum", p.cast(places, "int64"), 0), x.shape[axis] - 1)
    return p.gather(x, shapes.along(places, axis, x.rank), axis)


def _weighted(x: Node, axis: int, first: Node, weights: list[Node]) -> Node:
    terms = (
        take(x, axis, first + tap) * shapes.along(p.cast(weight, x.dtype), axis, x.rank)
        for tap, weight in enumerate(weights)
    )
    return functools.reduce(operator.add, terms)


def linear(x: Node, axis: int, places: Node) -> Node:
    places = p.apply("maximum", places, 0)
    below = p.apply("floor", places)
    return _weighted(x, axis, below, [1 - (places - below), places - below])


def cubic_weights(past: Node, sharpness: float = -0.75) -> list[Node]:
    """Of Keys's cubic convolution, for four cells around a place that is `past` the second."""
    a = sharpness
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (past, 1 - past)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (past + 1, 2 - past)]
    return [far[0], *near, far[1]]


def cubic(
    x: Node, axis: int, places: Node, sharpness: float = -0.75, excludes_outside: bool = False
) -> Node:
    below = p.apply("floor", places)
    weights = cubic_weights(places - below, sharpness)
    if excludes_outside:
        weights = [
            p.apply("where", (below >= -tap) & (below < x.shape[axis] - tap), weight, 0)
            for tap, weight in enumerate(weights, -1)
        ]
        weights = [weight / functools.reduce(operator.add, weights) for weight in weights]
    return _weighted(x, axis, below - 1, weights)


def refine_linearly(x: Node, axis: int, factor: int) -> Node:
    """Splits each cell in `factor`, with values at the centres. The weights repeat from cell to
    cell, so a value's bits do not depend on where the array starts."""
    if factor == 1:
        return x
    widened = padding.replicate(x, [(1, 1), *[(0, 0)] * (x.rank - axis - 1)])
    left, own, right = (
        shapes.unsqueeze(p.narrow(widened, axis, start, x.shape[axis]), axis + 1)
        for start in range(3)
    )
    offsets = (np.arange(factor) + 0.5) / factor - 0.5

    def by_phase(values: np.ndarray, dtype: str) -> Node:
        return shapes.along(x.graph.constant(values, dtype), axis + 1, own.rank)

    neighbour = p.apply("where", by_phase(offsets < 0, "bool"), left, right)
    share = np.abs(offsets)
    refined = own * by_phase(1 - share, x.dtype) + neighbour * by_phase(share, x.dtype)
    return shapes.flatten(refined, axis, axis + 1)
