"""Pooling along the last axes. Of tied maxima, the first in row-major order gets the derivative."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple, Sequence

from ferrule._native.builders import convolutions, indexing, padding, reductions, shapes
from ferrule._native.ir import Graph, Node, Size, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import identity_of

#: Up to so many taps are strided views that one map combines. More go axis by axis.
_MOST_VIEWS = 9
#: Along one axis, windows with more taps than this are gathered if they overlap.
_MOST_VIEWS_OF_AN_AXIS = 16
#: Up to so many adaptive windows along an axis are each a slice. More are gathered.
_MOST_SLICES = 16
_LONGEST_IN_FLOAT32 = 2**24


class Window(NamedTuple):
    """How windows slide along one axis."""

    taps: Size
    stride: Size
    before: Size = 0
    after: Size = 0
    dilation: int = 1
    #: The last window may hang over the padding, if it starts before the padding does.
    ceil_mode: bool = False

    @property
    def reach(self) -> Size:
        return convolutions.reach_of(self.taps, self.dilation)

    def overhang(self, graph: Graph) -> Size:
        """The most that a window can reach beyond the end."""
        if not self.ceil_mode:
            return self.after
        return graph.conditions.smaller(self.after + self.stride, self.reach) - 1

    def places(self, graph: Graph, extent: Size) -> Size:
        room = extent + self.before + self.overhang(graph) - self.reach
        graph.conditions.require_at_least(room, 0)
        return room // self.stride + 1


class Members(NamedTuple):
    """The places in each window of one axis, as [windows, taps]."""

    #: A tap that is outside repeats one that is inside.
    places: Node
    is_inside: Node


def _sliding(graph: Graph, extent: Size, window: Window) -> Members:
    starts = graph.iota(window.places(graph, extent)) * window.stride - window.before
    starts = shapes.unsqueeze(starts, 1)
    places = starts + graph.iota(window.taps) * window.dilation
    is_inside = (places >= 0) & (places < extent)
    skipped = p.apply("floor_divide", p.apply("minimum", starts, 0), window.dilation)
    first = p.apply("minimum", starts - skipped * window.dilation, extent - 1)
    return Members(p.apply("where", is_inside, places, first), is_inside)


def _adaptive(graph: Graph, extent: Size, count: Size) -> Members:
    graph.conditions.require_at_least(extent, 1)
    edges = shapes.unsqueeze(graph.iota(count), 1) * extent
    starts = p.apply("floor_divide", edges, count)
    ends = p.apply("floor_divide", edges + (extent + count - 1), count)
    is_even = graph.conditions.resolve(extent % count) == 0
    places = starts + graph.iota(extent // count if is_even else (extent + count - 1) // count + 1)
    return Members(p.apply("where", places < ends, places, starts), places < ends)


def _gathered(x: Node, axis: int, members: Members) -> Node:
    """With the windows along `axis`, and their taps along the next."""
    taken = p.gather(x, shapes.along(members.places, axis, x.rank), axis)
    return shapes.unflatten(taken, axis, members.places.shape)


def _reduced(how: str, blocks: Node, axis: int) -> Node:
    if how == "max":
        return shapes.squeeze(reductions.extreme_with_place(how, blocks, axis)[0], axis)
    return shapes.squeeze(p.reduce(how, blocks, [axis]), axis)


def _combine_members(how: str, x: Node, axis: int, members: Members) -> Node:
    blocks = _gathered(x, axis, members)
    if how == "sum":
        shape = (*members.places.shape, *(1,) * (x.rank - axis - 1))
        blocks = p.apply("where", p.reshape(members.is_inside, shape), blocks, 0)
    return _reduced(how, blocks, axis + 1)


def _are_sliced(count: Size) -> bool:
    return isinstance(count, int) and 0 < count <= _MOST_SLICES


def _slices(x: Node, axis: int, count: Size) -> list[Node]:
    """The adaptive windows along one axis."""
    extent, count = x.shape[axis], x.graph.conditions.fix(count)
    x.graph.conditions.require_at_least(extent, 1)
    edges = [(i * extent // count, ((i + 1) * extent + count - 1) // count) for i in range(count)]
    return [p.narrow(x, axis, start, end - start) for start, end in edges]


def _combine_adaptively(how: str, x: Node, axis: int, count: Size) -> Node:
    if not _are_sliced(count):
        return _combine_members(how, x, axis, _adaptive(x.graph, x.shape[axis], count))
    combined = (_reduced(how, each, axis) for each in _slices(x, axis, count))
    return p.concat([shapes.unsqueeze(each, axis) for each in combined], axis)


def _taps(how: str, x: Node, windows: Sequence[Window]) -> list[Node]:
    """A view for each tap, in row-major order."""
    graph, fix = x.graph, x.graph.conditions.fix
    widths: list[tuple[Size, Size]] = []
    for extent, each in zip(x.shape[x.rank - len(windows) :], windows):
        needed = (each.places(graph, extent) - 1) * each.stride + each.reach - each.before - extent
        widths.append(
            (each.before, max(needed, 0) if isinstance(needed, int) else each.overhang(graph))
        )
    views = convolutions.windows(
        padding.constant(x, widths, identity_of(how, x.dtype)),
        [fix(each.taps) for each in windows],
        [fix(each.stride) for each in windows],
        [each.dilation for each in windows],
    )
    return list(views)


def _combine_views(how: str, x: Node, windows: Sequence[Window]) -> Node:
    combine = functools.partial(p.apply, "add" if how == "sum" else "at_least")
    return functools.reduce(combine, _taps(how, x, windows))


def _are_few(windows: Sequence[Window], most: int = _MOST_VIEWS) -> bool:
    taps = sizes.product(each.taps for each in windows)
    is_static = sizes.is_static(each.stride for each in windows)
    return is_static and isinstance(taps, int) and taps <= most


def _combine(how: str, x: Node, windows: Sequence[Window]) -> Node:
    """The "sum" or "max" of each window. The last axis goes first, for the sake of ties."""
    if _are_few(windows):
        return _combine_views(how, x, windows)
    for axis, window in reversed(list(enumerate(windows, x.rank - len(windows)))):
        extent, count = x.shape[axis], window.places(x.graph, x.shape[axis])
        is_plain = (window.before, window.overhang(x.graph), window.dilation) == (0, 0, 1)
        is_in_blocks = is_plain and (count == 1 or window.taps == window.stride)
        if _are_few([window], _MOST_VIEWS if is_in_blocks else _MOST_VIEWS_OF_AN_AXIS):
            x = _combine_views(how, x, [window, *[Window(1, 1)] * (x.rank - axis - 1)])
        elif is_in_blocks:
            blocks = p.narrow(x, axis, 0, count * window.taps)
            x = _reduced(how, shapes.unflatten(blocks, axis, [count, window.taps]), axis + 1)
        else:
            x = _combine_members(how, x, axis, _sliding(x.graph, extent, window))
    return x


def maximum(x: Node, windows: Sequence[Window]) -> Node:
    return _combine("max", x, windows)


def total(x: Node, windows: Sequence[Window]) -> Node:
    return _combine("sum", x, windows)


def mean(x: Node, windows: Sequence[Window], counts_padding: bool) -> Node:
    counts = []
    for axis, each in enumerate(windows, x.rank - len(windows)):
        extent = x.shape[axis]
        low, high = (-each.before, extent + each.after) if counts_padding else (0, extent)
        if (low, high) == (-each.before, extent + each.overhang(x.graph)):
            counts.append(x.graph.size(each.taps))
            continue
        starts = x.graph.iota(each.places(x.graph, extent)) * each.stride - each.before
        places = shapes.unsqueeze(starts, 1) + x.graph.iota(each.taps) * each.dilation
        counts.append(_count((places >= low) & (places < high), axis, x.rank))
    return total(x, windows) / p.cast(functools.reduce(operator.mul, counts), x.dtype)


def _count(is_counted: Node, axis: int, rank: int) -> Node:
    return shapes.along(p.reduce("sum", p.cast(is_counted, "int64"), [1]), axis, rank)


def _even_windows(x: Node, counts: Sequence[Size]) -> list[Window] | None:
    extents = x.shape[x.rank - len(counts) :]
    taps = [sizes.exact_quotient(extent, count) for extent, count in zip(extents, counts)]
    return None if None in taps else [Window(each, each) for each in taps if each is not None]


def adaptive_mean(x: Node, counts: Sequence[Size]) -> Node:
    """Windows that cover the last axes, `counts` of them along each."""
    axes = range(x.rank - len(counts), x.rank)
    if all(count in (1, x.shape[axis]) for axis, count in zip(axes, counts)):
        return reductions.mean(x, [axis for axis, count in zip(axes, counts) if count == 1])
    if windows := _even_windows(x, counts):
        return mean(x, windows, True)
    for axis, count in zip(axes, counts):
        if count != x.shape[axis]:
            members = _adaptive(x.graph, x.shape[axis], count)
            divisor = p.cast(_count(members.is_inside, axis, x.rank), x.dtype)
            x = _combine_adaptively("sum", x, axis, count) / divisor
    return x


def adaptive_maximum(x: Node, counts: Sequence[Size]) -> Node:
    if windows := _even_windows(x, counts):
        return maximum(x, windows)
    for axis, count in reversed(list(enumerate(counts, x.rank - len(counts)))):
        if count != x.shape[axis]:
            x = _combine_adaptively("max", x, axis, count)
    return x


def places_of_maxima(x: Node, windows: Sequence[Window]) -> Node:
    """Where each maximum lies in the flattened pooled axes."""
    extents = x.shape[x.rank - len(windows) :]
    members = [_sliding(x.graph, n, each) for n, each in zip(extents, windows)]
    if not (x.is_real and all(_are_few([each], _MOST_VIEWS_OF_AN_AXIS) for each in windows)):
        return _places(x, members)
    tap, flat = _best_tap(p.detach(x), windows), x.graph.constant(0, "int64")
    for index, (window, own) in enumerate(zip(windows, members)):
        axis = x.rank - len(windows) + index
        later = math.prod(sizes.numbers([each.taps for each in windows[index + 1 :]]))
        along = p.apply("floor", tap / later)
        tap = tap - along * later
        starts = shapes.positions(tap, axis) * window.stride - window.before
        # The padding wins only where a window is all -inf.
        first = shapes.along(p.narrow(own.places, 1, 0, 1), axis, x.rank)
        places = p.apply("maximum", starts + p.cast(along, "int64") * window.dilation, first)
        flat = flat * x.shape[axis] + places
    return flat


def _best_tap(x: Node, windows: Sequence[Window]) -> Node:
    """Its number, as a real: the first of tied numbers, but the last of NaNs. The last axis goes
    first."""
    tap, later = None, 1
    for done, window in enumerate(reversed(windows)):
        along = [window, *[Window(1, 1)] * done]
        values = _taps("max", x, along)
        zero = shapes.full(x.graph, values[0].shape, 0, x.dtype)
        earlier = [zero] * len(values) if tap is None else _taps("sum", tap, along)
        x, tap = values[0], earlier[0]
        for number, (value, own) in enumerate(zip(values[1:], earlier[1:]), 1):
            wins = (value > x) | p.apply("not_equal", value, value)
            x = p.apply("where", wins, value, x)
            tap = p.apply("where", wins, own + number * later, tap)
        later *= len(values)
    assert tap is not None
    return tap


def places_of_adaptive_maxima(x: Node, counts: Sequence[Size]) -> Node:
    if (windows := _even_windows(x, counts)) and _are_few(windows):
        return places_of_maxima(x, windows)
    kept = x.rank - len(counts)
    extents = x.shape[kept:]
    if len(counts) > 1 and all(count == 1 for count in counts):
        places = places_of_adaptive_maxima(shapes.flatten(x, kept), [1])
        return p.reshape(places, (*x.shape[:kept], *counts))
    if not (x.is_real and all(map(_are_sliced, counts))):
        return _places(x, [_adaptive(x.graph, n, count) for n, count in zip(extents, counts)])
    x, flat = p.detach(x), None
    for axis, count in reversed(list(enumerate(counts, kept))):
        x, places = _maxima_of_slices(x, axis, count)
        own = places * sizes.product(extents[axis - kept + 1 :])
        flat = own if flat is None else own + p.gather(flat, places, axis)
    assert flat is not None
    return flat


def _maxima_of_slices(x: Node, axis: int, count: Size) -> tuple[Node, Node]:
    """And where they lie along the axis. Places are compared as reals, which is quicker."""
    is_short = not isinstance(extent := x.shape[axis], int) or extent <= _LONGEST_IN_FLOAT32
    if is_short:
        x.graph.conditions.require_at_least(_LONGEST_IN_FLOAT32, extent)
    positions = p.cast(shapes.positions(x, axis), x.dtype if is_short else "float64")
    maxima, ranks = [], []
    for values, places in zip(_slices(x, axis, count), _slices(positions, axis, count)):
        maxima.append(p.reduce("max", values, [axis]))
        rank = p.apply("where", p.apply("equal", values, maxima[-1]), places, math.inf)
        # The last of NaNs has the least rank, or else the first of tied numbers.
        rank = p.apply("where", p.apply("not_equal", values, values), -places, rank)
        ranks.append(p.reduce("min", rank, [axis]))
    return p.concat(maxima, axis), p.cast(p.apply("abs", p.concat(ranks, axis)), "int64")


def _places(x: Node, members: Sequence[Members]) -> Node:
    """The first of tied numbers, but the last of NaNs."""
    kept, values, flat = x.rank - len(members), p.detach(x), x.graph.constant(0, "int64")
    for index, each in enumerate(members):
        values = _gathered(values, kept + 2 * index, each)
        flat = p.reshape(flat, (*flat.shape, 1, 1)) * x.shape[kept + index] + each.places
    taps = range(kept + 1, values.rank, 2)
    is_best = p.apply("equal", values, p.reduce("max", values, taps))
    first = p.reduce("min", p.apply("where", is_best, flat, sizes.product(x.shape[kept:])), taps)
    is_nan = p.apply("not_equal", values, values)
    last_nan = p.reduce("max", p.apply("where", is_nan, flat, -1), taps)
    return shapes.squeeze(p.apply("where", last_nan < 0, first, last_nan), taps)


def unpool(x: Node, places: Node, grid: Sequence[Size]) -> Node:
    """Zeros, but for `x` at `places` of the flattened `grid`. Of equal places the last counts."""
    kept = x.rank - len(grid)
    x, places = shapes.flatten(x, kept), shapes.flatten(places, kept)
    zeros = shapes.full(x.graph, (*x.shape[:kept], sizes.product(grid)), 0, x.dtype)
    return shapes.unflatten(indexing.scatter(zeros, places, x, kept), kept, grid)
