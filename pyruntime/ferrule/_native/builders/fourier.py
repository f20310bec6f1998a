"""Discrete Fourier transforms.

A model mostly keeps few modes of a spectrum, and then one small product with a matrix of sines and
cosines serves any length. Many modes take the fast transform, which fixes a length above 256.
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
from ferrule._native.ir.definitions.fourier import fourier

#: One product is the quicker way for up to so many terms or results that are picked from more, and
#: for a whole transform of up to this length.
_FEW, _SHORT = 64, 12
#: Longer complex lines would leave the cache, and so are split into two factors.
_LONGEST_LINE = 2048
#: The fast transform's work on each element grows with the largest prime factor of the length.
_LARGEST_PRIME = 256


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


def _swapped(x: Pair) -> Pair:
    """With the parts exchanged before and after, a transform has the other sign."""
    return Pair(*reversed(x.parts()))


def _conjugate(x: Pair) -> Pair:
    return Pair(x.real, x.imaginary and -x.imaginary)


def _times_along(x: Pair, factors: Pair, axis: int) -> Pair:
    """The first axis of the float64 factors lies along this one."""
    shape = (*factors.real.shape, *(1,) * (x.real.rank - axis - factors.real.rank))
    return x.times(factors.each(lambda part: p.reshape(p.cast(part, x.real.dtype), shape)))


def _padded(x: Pair, axis: int, count: Size) -> Pair:
    """Or cut."""
    widths = [(0, count - x.real.shape[axis]), *[(0, 0)] * (x.real.rank - axis - 1)]
    return x.each(lambda part: padding.constant(part, widths))


def _largest_prime_factor(length: int) -> int:
    least = next((n for n in range(2, math.isqrt(length) + 1) if length % n == 0), None)
    return _largest_prime_factor(length // least) if least else length


def _in_one_step(x: Pair, axis: int, length: Size, form: str) -> Pair:
    graph = x.real.graph
    roots = shapes.concat(_waves(graph.iota(length), graph.constant([1]), length, -1).parts(), 1)
    real, imaginary = (shapes.unsqueeze(shapes.move_axes(each, axis, -1), -1) for each in x.parts())
    parts = shapes.unbind(fourier(real, imaginary, p.cast(roots, real.dtype), form), -1)
    return Pair(*(shapes.move_axes(each, -1, axis) for each in parts))


def _in_two_factors(x: Pair, axis: int, length: int) -> Pair:
    graph = x.real.graph
    outer = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    x = _forward(x.each(lambda part: shapes.unflatten(part, axis, [outer, length // outer])), axis)
    turns = _waves(graph.iota(outer), graph.iota(length // outer), length, -1)
    x = _forward(_times_along(x, turns, axis), axis + 1)
    return x.each(
        lambda part: shapes.flatten(shapes.transpose(part, axis, axis + 1), axis, axis + 1)
    )


def _by_convolution(x: Pair, axis: int, length: int) -> Pair:
    """Bluestein's way: a chirp makes it a convolution, which transforms of a better length take."""
    graph, least = x.real.graph, 2 * length - 1
    longer = min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9))

    def chirp(places: Node, sign: int) -> Pair:
        waves = _waves(places * places, graph.constant([1]), 2 * length, sign)
        return waves.each(shapes.flatten)

    places, falling = graph.iota(longer), chirp(graph.iota(length), -1)
    response = _forward(chirp(p.apply("minimum", places, longer - places), 1), 0)
    x = _forward(_padded(_times_along(x, falling, axis), axis, longer), axis)
    x = _times_along(x, response.each(lambda part: part / longer), axis)
    return _times_along(_padded(_swapped(_forward(_swapped(x), axis)), axis, length), falling, axis)


def _forward(x: Pair, axis: int) -> Pair:
    """All modes, with a negative sign."""
    conditions = x.real.graph.conditions
    if conditions.decide_at_least(_LARGEST_PRIME, x.real.shape[axis]):
        return _in_one_step(x, axis, x.real.shape[axis], "complex")
    length = conditions.fix(x.real.shape[axis])
    if _largest_prime_factor(length) > _LARGEST_PRIME:
        return _by_convolution(x, axis, length)
    if length > _LONGEST_LINE:
        return _in_two_factors(x, axis, length)
    return _in_one_step(x, axis, length, "complex")


def _is_in_first_half(wanted: Node, length: Size) -> bool:
    source = wanted.inputs[0] if wanted.op == "slice" else wanted
    return source.op == "iota" and source.graph.conditions.is_at_least(
        length // 2 + 1, source.count
    )


def _fast(x: Pair, along: Axis, sign: int) -> Pair:
    """At least the modes that are wanted. Real lines take half the work."""
    axis, length, conditions = along.axis, along.length, x.real.graph.conditions
    is_one_step = conditions.decide_at_least(_LARGEST_PRIME, length)
    if not is_one_step:
        number = length = conditions.fix(length)
        points = number if number % 2 else number // 2
        is_one_step = points <= _LONGEST_LINE and _largest_prime_factor(number) <= _LARGEST_PRIME
    if is_one_step and along.is_half:
        x = _padded(x if sign > 0 else _conjugate(x), axis, length // 2 + 1)
        return _in_one_step(x, axis, length, "to_reals")
    x = _padded(x, axis, length)
    if is_one_step and x.imaginary is None and _is_in_first_half(along.wanted, length):
        x = _in_one_step(x, axis, length, "of_reals")
        return x if sign < 0 else _conjugate(x)
    return _forward(x, axis) if sign < 0 else _swapped(_forward(_swapped(x), axis))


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


def _is_better_as_product(places: Node, along: Axis) -> bool:
    conditions = places.graph.conditions
    counts, half = (places.count, along.wanted.count), along.length // 2 + 1
    if places.op != "iota" or conditions.is_at_least(_SHORT, along.length):
        return True
    if all(count == along.length or conditions.is_at_least(count, half) for count in counts):
        return False
    return any(conditions.is_at_least(_FEW, count) for count in counts) or any(
        conditions.decide_at_least(_FEW, count) for count in counts
    )


def _along(x: Pair, places: Node, weights: Node, along: Axis, sign: int, is_plain: bool) -> Pair:
    """It `is_plain` if the weights within the length are all 1."""
    axis = along.axis
    if _is_better_as_product(places, along):
        waves = _waves(along.wanted, places, along.length, sign)
        return _product(x, waves.each(lambda part: part * weights), axis)
    factors = shapes.along(p.cast(weights, x.real.dtype), axis, x.real.rank)
    if not is_plain:
        x = x.each(lambda part: part * factors)
    x = _fast(x, along, sign)
    if along.wanted.op == "iota":
        return _padded(x, axis, along.wanted.count)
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
    is_scaled = not elementwise.is_literal(scale, 1)
    for number, (places, weights, along) in enumerate(terms):
        is_plain = not along.is_half and not (is_scaled and number == 0)
        x = _along(x, places, weights, along, 1 if is_inverse else -1, is_plain)
    return x
