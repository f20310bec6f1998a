"""Views, joins and constants of a given shape. An axis may count from the end."""

from __future__ import annotations

import itertools
from typing import Sequence

from ferrule._native.errors import Misfit
from ferrule._native.ir import Formula, Graph, Node, Operand, Size, sizes
from ferrule._native.ir import primitives as p

#: A bound of a slice that is at least this far out stands for "to the end".
_OPEN_END = 2**31 - 1
_MOST_STACKED_TAPS = 8


def axis_of(x: Node, axis: int, extra: int = 0) -> int:
    """Counted from 0, among the axes of `x` and `extra` more."""
    rank = x.rank + extra
    if not -rank <= axis < rank:
        raise Misfit(f"an array of {x.rank} axes has no axis {axis}")
    return axis % rank


def require_rank(x: Node, *ranks: int) -> None:
    if x.rank not in ranks:
        needed = " or ".join(map(str, ranks))
        raise Misfit(f"an array has {x.rank} axes where the model needs {needed}")


# ---- Making arrays ----


def scalar(graph: Graph, value: Operand, dtype: str) -> Node:
    """A number, a size or a node as a node of this dtype."""
    if isinstance(value, Formula):
        value = graph.size(value)
    return p.cast(value, dtype) if isinstance(value, Node) else graph.constant(value, dtype)


def full(graph: Graph, shape: Sequence[Size], value: Operand, dtype: str) -> Node:
    for extent in shape:
        graph.conditions.require_at_least(extent, 0)
    return p.expand(scalar(graph, value, dtype), shape)


def full_like(x: Node, value: Operand) -> Node:
    return full(x.graph, x.shape, value, x.dtype)


def along(vector: Node, axis: int, rank: int) -> Node:
    """A vector that runs along one of `rank` axes, and broadcasts along the others."""
    return p.reshape(vector, p.replaced((1,) * rank, axis % rank, vector.count))


def positions(x: Node, axis: int) -> Node:
    """0, 1, ... along this axis, shaped to broadcast with `x`."""
    return along(x.graph.iota(x.shape[axis]), axis, x.rank)


def diagonals(x: Node, offset: Operand = 0) -> tuple[Node, Node]:
    """The rows of the matrices in the last two axes, plus the offset, and their columns. They are
    reals where that is as exact, so that a choice by them stays in the lanes of `x`: no array is
    so large that both of its extents are beyond what float32 counts."""
    rows, columns = (positions(x, axis_of(x, axis)) for axis in (-2, -1))
    is_exact = x.dtype != "int64" and isinstance(offset, int) and abs(offset) < 2**22
    dtype = "int64" if not is_exact else x.dtype if x.is_real else "float32"
    return p.cast(rows + offset, dtype), p.cast(columns, dtype)


# ---- Rearranging axes ----


def reshape(x: Node, shape: Sequence[Size]) -> Node:
    """One extent may be -1, for what the others leave."""
    shape = list(map(x.graph.conditions.resolve, shape))
    if -1 in shape:
        free = shape.index(-1)
        others = sizes.product(shape[:free] + shape[free + 1 :])
        if others == 0 or -1 in shape[free + 1 :]:
            raise Misfit(f"the shape {shape} leaves an extent open")
        shape[free] = x.count // others
    return p.reshape(x, shape)


def unsqueeze(x: Node, axis: int) -> Node:
    axis = axis_of(x, axis, extra=1)
    return p.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Node, axes: int | Sequence[int]) -> Node:
    """Without these axes, whose extent must be 1."""
    gone = {axis_of(x, axis) for axis in ([axes] if isinstance(axes, int) else axes)}
    for axis in gone:
        x.graph.conditions.require_equal(x.shape[axis], 1)
    return p.reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in gone])


def flatten(x: Node, first: int = 0, last: int = -1) -> Node:
    x = p.with_rank(x, 1)
    start, end = axis_of(x, first), axis_of(x, last) + 1
    if start >= end:
        raise Misfit(f"an array of {x.rank} axes has none from {first} to {last}")
    return p.reshape(x, (*x.shape[:start], sizes.product(x.shape[start:end]), *x.shape[end:]))


def unflatten(x: Node, axis: int, extents: Sequence[Size]) -> Node:
    axis = axis_of(x, axis)
    extents = reshape(x.graph.iota(x.shape[axis]), extents).shape
    return p.reshape(x, (*x.shape[:axis], *extents, *x.shape[axis + 1 :]))


def permute(x: Node, axes: Sequence[int]) -> Node:
    require_rank(x, len(axes))
    order = [axis_of(x, axis) for axis in axes]
    if len(set(order)) < x.rank:
        raise Misfit(f"{list(axes)} is no order of an array's axes")
    return p.permute(x, order)


def transpose(x: Node, one: int = -2, other: int = -1) -> Node:
    order, one, other = list(range(x.rank)), axis_of(x, one), axis_of(x, other)
    order[one], order[other] = other, one
    return p.permute(x, order)


def move_axes(x: Node, sources: int | Sequence[int], targets: int | Sequence[int]) -> Node:
    pairs = zip(*([axes] if isinstance(axes, int) else axes for axes in (sources, targets)))
    moves = {axis_of(x, target): axis_of(x, source) for source, target in pairs}
    others = (axis for axis in range(x.rank) if axis not in moves.values())
    return permute(x, [moves[axis] if axis in moves else next(others) for axis in range(x.rank)])


# ---- Taking parts ----


def from_start(x: Node, axis: int, place: Size) -> Size:
    isfrom_start = x.graph.conditions.decide_at_least(place, 0)
    return place if isfrom_start else place + x.shape[axis]


def _limited(graph: Graph, size: Size, most: Size) -> Size:
    """The smaller size, as simple as can be: a guessed extent is taken to have room for it."""
    conditions = graph.conditions
    gap = conditions.resolve(most - size)
    if conditions.is_at_least(0, gap):
        return most
    if any(symbol in graph.measures for symbol in sizes.symbols_in(gap)):
        return conditions.smaller(size, most)
    if conditions.is_guessed(gap):
        conditions.require_at_least(most, size)
        return size
    return size if conditions.decide_at_least(most, size) else most


def slice_bounds(
    x: Node, axis: int, start: Size | None, end: Size | None, step: int = 1
) -> tuple[Size, Size]:
    """The first position and the count of Python's `start:end:step`, whose step is positive."""
    graph, extent = x.graph, x.shape[axis]

    def clipped(bound: Size) -> Size:
        if isinstance(bound, int) and abs(bound) >= _OPEN_END:
            return extent if bound > 0 else 0
        if graph.conditions.decide_at_least(bound, 0):
            return _limited(graph, bound, extent)
        return extent - _limited(graph, -bound, extent)

    first, stop = 0 if start is None else clipped(start), extent if end is None else clipped(end)
    return first, (stop - _limited(graph, first, stop) + (step - 1)) // step


def sliced(
    x: Node, axis: int, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Node:
    """Python's `start:end:step` along one axis, with a positive step."""
    axis = axis_of(x, axis)
    return p.narrow(x, axis, *slice_bounds(x, axis, start, end, step), step)


def narrow(x: Node, axis: int, start: Size, count: Size) -> Node:
    """Unlike a slice, it must lie within `x`. The start may count from the end."""
    axis = axis_of(x, axis)
    start = from_start(x, axis, start)
    for larger, smaller in ((start, 0), (count, 0), (x.shape[axis], start + count)):
        x.graph.conditions.require_at_least(larger, smaller)
    return p.narrow(x, axis, start, count)


def select(x: Node, axis: int, index: Size) -> Node:
    return squeeze(narrow(x, axis, index, 1), axis)


def split(x: Node, axis: int, extents: Sequence[Size]) -> list[Node]:
    axis = axis_of(x, axis)
    x.graph.conditions.require_equal(x.shape[axis], sum(extents))
    for extent in extents:
        x.graph.conditions.require_at_least(extent, 0)
    starts = itertools.accumulate(extents, initial=0)
    return [p.narrow(x, axis, start, extent) for start, extent in zip(starts, extents)]


def unbind(x: Node, axis: int) -> list[Node]:
    count = x.graph.conditions.fix(x.shape[axis_of(x, axis)])
    return [select(x, axis, index) for index in range(count)]


def diagonal(x: Node, offset: Size = 0, rows: int = -2, columns: int = -1) -> Node:
    """The diagonal is the last axis, in the place of these two."""
    conditions = x.graph.conditions
    x = move_axes(x, [rows, columns], [-2, -1])
    x = sliced(x, -1, offset) if conditions.decide_at_least(offset, 0) else sliced(x, -2, -offset)
    count = conditions.smaller(*x.shape[-2:])
    if isinstance(count, int) and isinstance(width := x.shape[-1], int):
        return p.narrow(flatten(x, -2), x.rank - 2, 0, count, width + 1)
    x = p.narrow(x, x.rank - 2, 0, count)
    return squeeze(p.gather(x, positions(x, -2), x.rank - 1), -1)


def windows(x: Node, axis: int, size: Size, step: int) -> Node:
    """The axis runs over the windows, and a new last one within each."""
    axis, graph = axis_of(x, axis), x.graph
    graph.conditions.require_at_least(x.shape[axis], size)
    count = (x.shape[axis] - size) // step + 1
    if size == step:
        taken = p.narrow(x, axis, 0, count * size)
    elif isinstance(size, int) and 0 < size <= _MOST_STACKED_TAPS:
        taps = [p.narrow(x, axis, tap, count, step) for tap in range(size)]
        return move_axes(stack(taps, axis + 1), axis + 1, -1)
    else:
        index = unsqueeze(graph.iota(count) * step, 1) + graph.iota(size)
        taken = p.gather(x, along(index, axis, x.rank), axis)
    return move_axes(unflatten(taken, axis, [count, size]), axis + 1, -1)


# ---- Copies ----


def concat(parts: Sequence[Node], axis: int) -> Node:
    return p.concat(parts, axis_of(parts[0], axis))


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def flip(x: Node, axis: int) -> Node:
    axis = axis_of(x, axis)
    return p.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if x.shape[axis] != 0 else x


def roll(x: Node, axis: int, shift: Size) -> Node:
    axis, conditions = axis_of(x, axis), x.graph.conditions
    extent = x.shape[axis]
    if extent == 0 or shift == 0:
        return x
    is_forward = conditions.decide_at_least(shift, 0)
    distance = shift if is_forward else -shift
    if not conditions.decide_at_least(extent, distance):
        conditions.require_at_least(extent, 1)
        distance = distance % extent
    cut = extent - distance if is_forward else distance
    return p.concat([p.narrow(x, axis, cut, extent - cut), p.narrow(x, axis, 0, cut)], axis)


def _repeated(x: Node, axis: int, count: Size, is_each: bool) -> Node:
    x.graph.conditions.require_at_least(count, 0)
    if count == 1:
        return x
    spread = unsqueeze(x, axis + is_each)
    return flatten(
        p.expand(spread, p.replaced(spread.shape, axis + is_each, count)), axis, axis + 1
    )


def tile(x: Node, counts: Sequence[Size]) -> Node:
    """Whole copies along each axis: a b a b."""
    x = p.with_rank(x, len(counts))
    require_rank(x, len(counts))
    for axis, count in enumerate(counts):
        x = _repeated(x, axis, count, is_each=False)
    return x


def repeat_each(x: Node, axis: int, count: Size) -> Node:
    """Copies of each element: a a b b."""
    return _repeated(x, axis_of(x, axis), count, is_each=True)


def with_part(x: Node, part: Node, axis: int, start: Size, step: int = 1) -> Node:
    """`x` with `part` in the place of a slice along one axis, which lies within it."""
    axis = axis_of(x, axis)
    part = p.expand(part, p.replaced(x.shape, axis, part.shape[axis]))
    steps = [step if each == axis else 1 for each in range(x.rank)]
    return p.update(x, part, p.replaced((0,) * x.rank, axis, start), steps)
