"""Discrete Fourier transforms, as products with matrices of sines and cosines.

A model mostly keeps few modes of a spectrum, and then one small product serves any length. With
many modes the length is split into factors, as in the fast transform.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Callable, NamedTuple, Sequence

from ferrule._native.builders import elementwise, indexing, padding, products, shapes
from ferrule._native.builders.elementwise import equal, where
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p

#: Up to this many terms or results along an axis, one product costs less than several.
_FEW = 64


class Pair(NamedTuple):
    """Complex values. None stands for an imaginary part of zero."""

    real: Node
    imaginary: Node | None = None

    def parts(self) -> tuple[Node, Node]:
        return self.real, self.imaginary or shapes.full_like(self.real, 0)

    def each(self, function: Callable[[Node], Node]) -> Pair:
        return Pair(function(self.real), self.imaginary and function(self.imaginary))

    def times(self, other: Pair, product: Callable[[Node, Node], Node] = Node.__mul__) -> Pair:
        (a, b), (c, d) = self, other.parts()
        if b is None:
            return Pair(product(a, c), product(a, d))
        return Pair(product(a, c) - product(b, d), product(a, d) + product(b, c))


class Axis(NamedTuple):
    """The transform along one axis."""

    axis: int
    length: Size
    #: The modes or points that are wanted, as an int64 vector.
    wanted: Node
    #: Its input is the first half of a spectrum whose transform is real.
    is_half: bool = False


def _waves(rows: Node, columns: Node, length: Size, sign: int) -> Pair:
    """exp(sign 2 pi i row column / length) in float64."""
    turns = p.apply("fmod", shapes.unsqueeze(rows, 1) * columns, length)
    angles = p.cast(turns, "float64") * (sign * 2 * math.pi) / length
    # Exact zeros keep real what is real, such as the highest mode.
    is_real = equal(p.apply("fmod", turns * 2, length), 0)
    return Pair(p.apply("cos", angles), where(is_real, 0, p.apply("sin", angles)))


def _product(x: Pair, matrix: Pair, axis: int) -> Pair:
    """With [results, terms] along the axis."""

    def product(x: Node, matrix: Node) -> Node:
        return products.linear(x, p.cast(matrix, x.dtype))

    last = x.each(lambda part: shapes.move_axes(part, axis, -1))
    return last.times(matrix, product).each(lambda part: shapes.move_axes(part, -1, axis))


def _in_factors(x: Pair, axis: int, sign: int) -> Pair:
    """The whole transform, of a length that is a number."""
    graph, length = x.real.graph, x.real.graph.conditions.fix(x.real.shape[axis])
    outer = max(n for n in range(1, min(math.isqrt(length), _FEW) + 1) if length % n == 0)
    if length <= _FEW or outer == 1:
        return _product(x, _waves(graph.iota(length), graph.iota(length), length, sign), axis)
    x = x.each(lambda part: shapes.unflatten(part, axis, [outer, length // outer]))
    turns = _waves(graph.iota(outer), graph.iota(length // outer), length, sign)
    shape = (*turns.real.shape, *(1,) * (x.real.rank - axis - 2))
    turns = turns.each(lambda part: p.reshape(p.cast(part, x.real.dtype), shape))
    x = _in_factors(_in_factors(x, axis, sign).times(turns), axis + 1, sign)
    return x.each(
        lambda part: shapes.flatten(shapes.transpose(part, axis, axis + 1), axis, axis + 1)
    )


def _runs(x: Node, axis: int) -> list[tuple[Size, Size]]:
    """The starts and counts of runs along an axis, outside which `x` is known to be zero.
    They may overlap or lie outside."""

    def shifted(part: Node, start: Size) -> list[tuple[Size, Size]]:
        return [(first + start, count) for first, count in _runs(part, axis)]

    if elementwise.is_literal(x, 0):
        return []
    found: list[tuple[Size, Size]] = [(0, x.shape[axis])]
    if x.op == "update" and x["steps"][axis] == 1:
        found = _runs(x.inputs[0], axis) + shifted(x.inputs[1], x["starts"][axis])
    elif x.op == "slice" and x["steps"][axis] == 1 and x.inputs[0].op in ("update", "concat"):
        found = shifted(x.inputs[0], -x["starts"][axis])
    elif x.op == "concat":
        steps = (part.shape[axis] * (x["axis"] == axis) for part in x.inputs)
        starts = itertools.accumulate(steps, initial=0)
        found = [run for pair in zip(x.inputs, starts) for run in shifted(*pair)]
    return list(dict.fromkeys(found))


def _few_places(x: Pair, axis: int) -> Node | None:
    """The places along the axis that may hold anything but zero, if they are few. Some repeat."""
    graph, extent = x.real.graph, x.real.shape[axis]
    runs: list[tuple[Size, Size]] = []
    for start, count in (run for part in x if part for run in _runs(part, axis)):
        # A roll names each run twice, a whole extent apart.
        if not any((start + turn * extent, count) in runs for turn in (-1, 0, 1)):
            runs.append((start, count))
    total = sum(count for _, count in runs)
    if not isinstance(total, int) or not 0 < total <= _FEW:
        return None
    if graph.conditions.is_at_least(total, extent):
        return None
    places = p.concat([graph.iota(count) + start for start, count in runs], 0)
    return places - p.apply("floor_divide", places, extent) * extent


def _is_first(places: Node) -> Node:
    order = places.graph.iota(places.count)
    earlier = equal(shapes.unsqueeze(places, 1), places) & (shapes.unsqueeze(order, 1) > order)
    return ~shapes.flatten(p.reduce("max", earlier, [1]))


def _weights(places: Node, along: Axis) -> Node:
    """How often each term counts: never beyond the length, and twice if it has a mirror image."""
    if not along.is_half:
        return p.cast(places < along.length, "float64")
    is_single = equal(places, 0) | equal(places * 2, along.length)
    return p.cast(places * 2 <= along.length, "float64") * (2 - p.cast(is_single, "float64"))


def _along(x: Pair, places: Node, weights: Node, along: Axis, sign: int) -> Pair:
    conditions, axis = places.graph.conditions, along.axis
    counts = places.count, along.wanted.count
    if any(conditions.is_at_least(_FEW, count) for count in counts) or any(
        conditions.decide_at_least(_FEW, count) for count in counts
    ):
        waves = _waves(along.wanted, places, along.length, sign)
        return _product(x, waves.each(lambda part: part * weights), axis)
    length = conditions.fix(along.length)
    widths = [(0, length - places.count), *[(0, 0)] * (x.real.rank - axis - 1)]
    factors = shapes.along(p.cast(weights, x.real.dtype), axis, x.real.rank)
    x = _in_factors(x.each(lambda part: padding.constant(part * factors, widths)), axis, sign)
    return x.each(lambda part: indexing.take(part, along.wanted, axis))


def transform(x: Pair, axes: Sequence[Axis], is_inverse: bool, scale: Node) -> Pair:
    """The sums over these axes in turn, times a float64 scalar. An axis is cut or filled with
    zeros to its length. If the last `is_half`, the real part is the result."""
    terms: list[tuple[Node, Node, Axis]] = []
    for along, few in [(along, _few_places(x, along.axis)) for along in axes]:
        x.real.graph.conditions.require_at_least(along.length, 1)
        places = few or x.real.graph.iota(x.real.shape[along.axis])
        weights = _weights(places, along) * (scale if not terms else 1)
        if few:
            x = x.each(functools.partial(indexing.take, places=few, axis=along.axis))
            weights = where(_is_first(few), weights, 0)
        terms.append((places, weights, along))
    for each in terms:
        x = _along(x, *each, 1 if is_inverse else -1)
    return x
