"""Reading and writing elements by integer indices. An index out of range fails the call."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import Check, equal, guided, is_literal, where
from ferrule._native.errors import Misfit
from ferrule._native.ir import Node, Operand, Size, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import COMBINING

_ON_TRUTHS = {"sum": "max", "product": "min"}
#: Up to so many constant places are each written as a slice.
_MOST_SLICES = 8


def require_integers(x: Node) -> None:
    """A `Misfit`, because the dtype of an input may be only a guess."""
    if x.dtype != "int64":
        raise Misfit(f"it has {x.dtype} values where it needs integers")


def from_start(index: Node, extent: Size) -> Node:
    """The same places, where a negative index counts from the end."""
    require_integers(index)
    if index.is_constant:
        lowest = int(index.graph.known(index).min(initial=0))
        index.graph.conditions.require_at_least(extent, -lowest)
        if lowest == 0:
            return index
    return index if _counted_axis(index) is not None else where(index < 0, index + extent, index)


def _counted_axis(index: Node) -> int | None:
    """The axis along which the index is 0, 1, ..., if it is nothing else."""
    index = source = p.unexpanded(index)
    long = [axis for axis, extent in enumerate(index.shape) if extent != 1]
    while source.op == "reshape":
        source = source.inputs[0]
    return long[0] if source.op == "iota" and len(long) == 1 else None


def _known_places(index: Node, extent: Size) -> np.ndarray | None:
    """A constant index's values, for which the axis must have room."""
    require_integers(index)
    if not index.is_constant:
        return None
    places = index.graph.known(index)
    index.graph.conditions.require_at_least(extent, int(places.max(initial=-1)) + 1)
    return places


def _as_slice(index: Node, axis: int, extent: Size) -> tuple[int, int] | None:
    """The start and the step, if the index is a constant that runs evenly along this axis alone."""
    places = _known_places(index, extent)
    if places is None or not 0 < places.size == index.shape[axis] or places.min() < 0:
        return None
    steps = set(np.diff(places.ravel()).tolist()) or {1}
    return (int(places.flat[0]), steps.pop()) if len(steps) == 1 and 0 not in steps else None


def _few_places(index: Node, axis: int, extent: Size) -> list[int]:
    """Those of a short constant index along this axis alone, if they are all different."""
    known = _known_places(index, extent)
    if known is None or known.size != index.shape[axis] or known.size > _MOST_SLICES:
        return []
    places = known.ravel().tolist()
    return places if len(set(places)) == len(places) and min(places, default=0) >= 0 else []


def gather(x: Node, index: Node, axis: int) -> Node:
    """As the primitive, but a view where it can be."""
    axis = shapes.axis_of(x, axis)
    shapes.require_rank(index, x.rank)
    if run := _as_slice(index, axis, x.shape[axis]):
        return p.narrow(x, axis, run[0], index.shape[axis], run[1])
    if _counted_axis(index) == axis and index.count == index.shape[axis] == x.shape[axis]:
        return x
    return p.gather(x, index, axis)


def scatter(base: Node, index: Node, values: Node, axis: int, how: str | None = None) -> Node:
    """`base` with `values` at `index` along the axis. All have one rank, and on the other axes
    they broadcast to `base`. The values combine with what is there by `how`, or the last stays."""
    axis = shapes.axis_of(base, axis)
    shapes.require_rank(index, base.rank)
    extent, given = base.shape[axis], base
    values = p.expand(values, p.replaced(base.shape, axis, index.shape[axis]))
    if run := _as_slice(index, axis, extent):
        if how:
            values = _combined(how, gather(base, index, axis), values)
        return shapes.with_part(base, values, axis, *run)
    if places := _few_places(index, axis, extent):
        parts = [p.narrow(values, axis, number, 1) for number in range(len(places))]
        for place, part in zip(places, parts):
            own = _combined(how, p.narrow(given, axis, place, 1), part) if how else part
            base = shapes.with_part(base, own, axis, place)
        return base
    if how:
        how = _ON_TRUTHS.get(how, how) if base.dtype == "bool" else how
        combined = p.scatter(how, values, index, axis, extent)
        return combined if how == "sum" and is_literal(base, 0) else _combined(how, base, combined)
    if p.unexpanded(values).shape[axis] == 1:
        truths = shapes.full(base.graph, index.shape, True, "bool")
        is_hit = p.scatter("max", truths, index, axis, extent)
        result = where(is_hit, p.unexpanded(values), base)
    else:
        order = p.expand(shapes.positions(index, axis), index.shape)
        last, own = p.scatter("max", order, index, axis, extent), shapes.positions(base, axis)
        is_hit = last >= 0
        source = where(is_hit, p.apply("maximum", last, 0) + extent, own)
        result = p.gather(p.concat([base, values], axis), source, axis)
    # As in torch, a value that a later one overwrites gets the derivative too.
    return guided(result, where(is_hit, p.scatter("sum", values, index, axis, extent), base))


def _combined(how: str, a: Node, b: Node) -> Node:
    return p.apply(COMBINING[_ON_TRUTHS.get(how, how) if a.dtype == "bool" else how], a, b)


def counts(index: Node, axis: int, extent: Size) -> Node:
    """How often the index names each place along the axis."""
    require_integers(index)
    return p.scatter("sum", shapes.full_like(index, 1), index, axis, extent)


class _Places:
    """Index arrays for some axes of an array, brought to the form of one gather or scatter.

    The array is arranged as [axes before, *kept, merged, axes after]. An index that only counts
    along its axis, as in `x[arange(n), j]`, becomes a kept axis, so that each row stays by itself.
    The other indexed axes are merged into one.
    """

    def __init__(self, x: Node, indices: Mapping[int, Node], is_read: bool) -> None:
        self.shape = p.broadcast_shape(list(indices.values()))
        rank, first = len(self.shape), min(indices)
        indices = {axis: p.with_rank(index, rank) for axis, index in sorted(indices.items())}
        aligned: dict[int, int] = {}
        for axis, index in indices.items():
            along = _counted_axis(index)
            if along is not None and x.shape[axis] == self.shape[along]:
                aligned.setdefault(along, axis)
        loose = [along for along in range(rank) if along not in aligned]
        # A table serves every row alike, so the rows need not be merged with the other axes.
        shared = loose[:-1] if is_read and x.is_constant else []
        kept = sorted([*aligned, *shared])
        merged = [axis for axis in indices if axis not in aligned.values()]
        others = [axis for axis in range(x.rank) if axis not in indices]
        # As in NumPy, the indices' axes come first unless the indexed axes are adjacent.
        self.lead = first if max(indices) - first < len(indices) else 0
        before, after = others[: self.lead], others[self.lead :]

        self.order = [*before, *(aligned[a] for a in sorted(aligned)), *merged, *after]
        self.before, self.after = ([x.shape[axis] for axis in axes] for axes in (before, after))
        self.kept = [self.shape[along] for along in kept]
        own = [self.shape[along] if along in aligned else 1 for along in kept]
        extent = sizes.product(x.shape[axis] for axis in merged)
        self.array = p.reshape(p.permute(x, self.order), [*self.before, *own, extent, *self.after])
        self.axis = self.lead + len(kept)

        self.index_order = [*kept, *(along for along in loose if along not in shared)]
        self.loose = [self.shape[along] for along in self.index_order[len(kept) :]]
        flat = _flat_index(x, {axis: indices[axis] for axis in merged})
        flat = p.permute(p.with_rank(p.unexpanded(flat), rank), self.index_order)
        flat = p.expand(flat, [*flat.shape[: len(kept)], *self.loose])
        shape = [*flat.shape[: len(kept)], sizes.product(self.loose)]
        self.index = p.reshape(flat, [1] * len(before) + shape + [1] * len(after))

    def _index_axes(self, order: list[int]) -> list[int]:
        end = self.lead + len(order)
        moved = [self.lead + axis for axis in order]
        return [*range(self.lead), *moved, *range(end, end + len(self.after))]

    def read(self) -> Node:
        picked = gather(self.array, self.index, self.axis)
        # An index may repeat along the axes that it keeps.
        picked = p.reshape(picked, [*picked.shape[: self.axis], *self.loose, *self.after])
        picked = p.expand(picked, [*self.before, *self.kept, *self.loose, *self.after])
        return p.permute(picked, self._index_axes(np.argsort(self.index_order).tolist()))

    def written(self, x: Node, values: Node, how: str | None) -> Node:
        values = fitted(values, [*self.before, *self.shape, *self.after])
        values = p.permute(values, self._index_axes(self.index_order))
        values = p.reshape(
            values, p.replaced(self.array.shape, self.axis, sizes.product(self.loose))
        )
        result = scatter(self.array, self.index, values, self.axis, how)
        result = p.reshape(result, [x.shape[axis] for axis in self.order])
        return p.permute(result, np.argsort(self.order).tolist())


def _flat_index(x: Node, indices: Mapping[int, Node]) -> Node:
    """Into these axes as one. It is out of range if any of the indices is."""
    if len(indices) < 2:
        return next(iter(indices.values()), x.graph.constant(0, "int64"))
    flat, is_inside = x.graph.constant(0, "int64"), x.graph.constant(True)
    for axis, index in indices.items():
        _known_places(index, x.shape[axis])
        flat = flat * x.shape[axis] + index
        is_inside = is_inside & (index >= 0) & (index < x.shape[axis])
    return where(is_inside, flat, -1)


def fitted(values: Node, shape: list[Size]) -> Node:
    """Broadcast as the right side of an assignment, which may have more axes, of extent 1."""
    return p.expand(shapes.squeeze(values, range(max(values.rank - len(shape), 0))), shape)


def _axis_by_axis(x: Node, indices: Mapping[int, Node]) -> Node | None:
    """For `x[i[:, None], j]` with one constant index. A flat index would hide that the other picks
    whole rows, as it does of a graph's nodes."""
    axis = min(indices)
    if sorted(indices) != [axis, axis + 1] or sum(i.is_constant for i in indices.values()) != 1:
        return None
    rank = max(each.rank for each in indices.values())
    first, second = (p.with_rank(indices[each], rank) for each in (axis, axis + 1))
    split = max((place + 1 for place, n in enumerate(first.shape) if n != 1), default=0)
    if any(n != 1 for n in second.shape[:split]) or 0 in (*first.shape, *second.shape):
        return None
    first, second = p.reshape(first, first.shape[:split]), p.reshape(second, second.shape[split:])
    known, extent = (first, x.shape[axis]) if first.is_constant else (second, x.shape[axis + 1])
    # What lies between the two is then no larger than both the array and the result.
    shrinks = not x.graph.conditions.is_at_least(known.count, extent)
    if shrinks == first.is_constant:
        return take(take(x, first, axis), second, axis + split)
    return take(take(x, second, axis + 1), first, axis)


def index(x: Node, indices: Mapping[int, Node]) -> Node:
    """NumPy's indexing by integer arrays, given by axis. None of their values may be negative."""
    return _axis_by_axis(x, indices) or _Places(x, indices, is_read=True).read()


def put(x: Node, indices: Mapping[int, Node], values: Node, how: str | None = None) -> Node:
    """`x` with `values` in the places that `index` reads. For `how`, see `scatter`."""
    return _Places(x, indices, is_read=False).written(x, values, how)


def take(x: Node, places: Node, axis: int = 0) -> Node:
    """The axes of `places` stand in for this axis."""
    return index(x, {shapes.axis_of(x, axis): places})


def one_hot(classes: Node, count: Size) -> Node:
    """As bool, along a new last axis. A class out of range sets nothing."""
    return equal(shapes.unsqueeze(classes, -1), classes.graph.iota(count))


def measured(size: Node, check: Check, message: str) -> Size:
    """An int64 scalar as a size. The call fails with the message if it is negative."""
    check(size >= 0, message)
    return size.graph.measure(p.reshape(size, ()))


def triangle(x: Node, upper: bool, offset: Operand = 0) -> Node:
    """The matrices in the last two axes, with zeros beyond one of their diagonals."""
    rows, columns = shapes.diagonals(x, offset)
    return where(columns >= rows if upper else columns <= rows, x, 0)
