"""Sums, moments, norms and extremes. The reduced axes stay, with extent 1, as in `reduce`."""

from __future__ import annotations

import math
from typing import Sequence

from ferrule._native.builders import shapes
from ferrule._native.ir import Node, Operand, Size, sizes
from ferrule._native.ir import primitives as p


def reduce(how: str, x: Node, axes: Sequence[int]) -> Node:
    return p.reduce(how, x, [shapes.axis_of(x, axis) for axis in axes])


def total(x: Node, axes: Sequence[int]) -> Node:
    return reduce("sum", x, axes)


def count_along(x: Node, axes: Sequence[int]) -> Size:
    return sizes.product(x.shape[shapes.axis_of(x, axis)] for axis in axes)


def mean(x: Node, axes: Sequence[int]) -> Node:
    return total(x, axes) / count_along(x, axes)


def centered(x: Node, axes: Sequence[int]) -> Node:
    """`x` less its mean. A second pass takes out the rounding of the first mean, which would swamp
    small deviations from a large value."""
    deviations = x - p.detach(mean(x, axes))
    return deviations - mean(deviations, axes)


def variance(x: Node, axes: Sequence[int], correction: Operand = 0) -> Node:
    """The mean square of `centered`, whose nodes it shares, in the dtype of `x`."""
    deviations = centered(x, axes)
    count = shapes.scalar(x.graph, count_along(x, axes), x.dtype)
    freedom = count if correction == 0 else p.apply("maximum", count - correction, 0)
    return total(deviations * deviations, axes) / freedom


def root(x: Node, degree: float = 2) -> Node:
    """A root whose derivative at 0 is 0, as that of a norm is taken to be."""
    is_zero = p.apply("equal", x, 0)
    safe = p.apply("where", is_zero, 1, x)
    roots = p.apply("sqrt", safe) if degree == 2 else p.apply("pow", safe, 1 / degree)
    return p.apply("where", is_zero, 0 if degree > 0 else math.inf, roots)


def norm(x: Node, axes: Sequence[int], order: float = 2) -> Node:
    if order != 0 and count_along(x, axes) == 1:
        return p.apply("abs", x)
    if order == 2:
        return root(total(x * x, axes))
    if order == 0:
        return total(p.cast(p.cast(x, "bool"), x.dtype), axes)
    magnitudes = p.apply("abs", x)
    if order == 1 or math.isinf(order):
        return reduce("sum" if order == 1 else "max" if order > 0 else "min", magnitudes, axes)
    if order > 1:
        return root(total(p.apply("pow", magnitudes, order), axes), order)
    is_zero = p.apply("equal", x, 0)
    powers = p.apply("pow", p.apply("where", is_zero, 1, magnitudes), order)
    return root(total(p.apply("where", is_zero, 0 if order > 0 else math.inf, powers), axes), order)


def log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    largest = p.detach(reduce("max", x, axes))
    shift = p.apply("where", p.apply("abs", largest) < math.inf, largest, 0)
    return p.apply("log", total(p.apply("exp", x - shift), axes)) + shift


def order_from_extreme(how: str, x: Node, axis: int) -> Node:
    """An order along the axis that starts with the "max" or "min". A NaN beats every number."""
    keys = p.cast(x, "int64") if x.dtype == "bool" else p.detach(x)
    if how == "min" and x.is_real:
        return p.argsort(-keys, axis, descending=True)
    return p.argsort(keys, axis, descending=how == "max")


def place_of_extreme(how: str, x: Node, axis: int, last: bool = False) -> Node:
    """Where the "max" or "min" first lies along the axis, or last. Only that rank is ever found."""
    axis = shapes.axis_of(x, axis)
    x.graph.conditions.require_at_least(x.shape[axis], 1)
    if last:
        return x.graph.size(x.shape[axis] - 1) - place_of_extreme(how, shapes.flip(x, axis), axis)
    return p.narrow(order_from_extreme(how, x, axis), axis, 0, 1)


def extreme_with_place(how: str, x: Node, axis: int) -> tuple[Node, Node]:
    """All of the value's derivative goes to that place, where `reduce` shares it among ties."""
    place = place_of_extreme(how, x, axis)
    return p.gather(x, place, shapes.axis_of(x, axis)), place
