"""Reads a field at places that are values, as `grid_sample` does."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple, Sequence

from ferrule._native.builders import interpolation, padding, shapes
from ferrule._native.builders.elementwise import equal, magnitude, saturate, where
from ferrule._native.errors import WrongKind
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p


class Sampling(NamedTuple):
    #: "linear", "nearest" or "cubic".
    mode: str
    #: What lies outside: "zeros", "border" or "reflection".
    padding: str
    #: -1 and 1 are the centres of the outermost cells, and not their outer edges.
    aligns_corners: bool


class _Tap(NamedTuple):
    cell: Node
    weight: Node
    is_inside: Node


def _brought_inside(places: Node, extent: Size, how: Sampling) -> Node:
    if how.padding == "reflection":
        low = 0 if how.aligns_corners else -0.5
        span = p.apply("maximum", p.scalar_like(places, extent - how.aligns_corners), 1)
        distance = magnitude(places - low)
        rest = p.apply("fmod", distance, span)
        is_even = p.apply("fmod", distance, span * 2) < span
        places = where(is_even, rest, span - rest) + low
    return places if how.padding == "zeros" else saturate(places, 0, extent - 1)


def _taps(coordinate: Node, extent: Size, how: Sampling) -> list[_Tap]:
    if how.aligns_corners:
        places = (coordinate + 1) * (p.scalar_like(coordinate, extent - 1) / 2)
    else:
        places = (coordinate + 1) * (p.scalar_like(coordinate, extent) / 2) - 0.5
    places = places if how.mode == "cubic" else _brought_inside(places, extent, how)
    below = p.apply("floor", places)
    if how.mode == "cubic":
        cells = [_brought_inside(below + tap, extent, how) for tap in range(-1, 3)]
        weights = interpolation.cubic_weights(places - below)
    elif how.mode == "linear":
        cells, weights = [below, below + 1], [1 - (places - below), places - below]
    else:
        cells, weights = [p.apply("round", places)], [p.scalar_like(places, 1)]
    inside = [(cell >= 0) & (cell < extent) for cell in cells]
    return [
        _Tap(p.cast(where(is_inside, cell, 0), "int64"), weight, is_inside)
        for cell, weight, is_inside in zip(cells, weights, inside)
    ]


def sample(x: Node, grid: Node, how: Sampling) -> Node:
    """[batch, channels, *extents] at [batch, *points, axes]. A point's coordinates run from -1 to
    1, and that of the last axis comes first."""
    shapes.require_rank(grid, x.rank)
    if x.dtype != grid.dtype:
        raise WrongKind(x.dtype, grid.dtype)
    conditions, extents = x.graph.conditions, x.shape[2:]
    conditions.require_equal(grid.shape[0], x.shape[0])
    for extent in extents:
        conditions.require_at_least(extent, 1)
    coordinates = shapes.split(shapes.flatten(grid, 1, -2), 2, [1] * len(extents))[::-1]
    taps = [_taps(c, extent, how) for c, extent in zip(coordinates, extents)]
    # A row for each cell, and one of zeros for all that is outside.
    rows = shapes.transpose(shapes.flatten(x, 2))
    outside, rows = rows.shape[1], padding.constant(rows, [(0, 1), (0, 0)])

    def term(corner: Sequence[_Tap]) -> Node:
        cell, weight, is_inside = corner[0]
        for tap, extent in zip(corner[1:], extents[1:]):
            cell, weight = cell * extent + tap.cell, weight * tap.weight
            is_inside = is_inside & tap.is_inside
        return p.gather(rows, where(is_inside, cell, outside), 1) * weight

    total = functools.reduce(Node.__add__, map(term, itertools.product(*taps)))
    return p.reshape(shapes.transpose(total), (*x.shape[:2], *grid.shape[1:-1]))


def affine_grid(matrices: Node, extents: Sequence[Size], aligns_corners: bool) -> Node:
    """The centres of a field's cells after the maps [batch, axes, axes + 1], for `sample`."""
    graph, count = matrices.graph, len(extents)
    columns = shapes.split(matrices, 2, [1] * (count + 1))
    *columns, grid = (p.reshape(c, (c.shape[0], *(1,) * count, count)) for c in columns)
    for axis, (extent, column) in enumerate(zip(extents, reversed(columns)), 1):
        offsets = p.cast(graph.iota(extent) * 2 - (extent - 1), matrices.dtype)
        span = p.scalar_like(offsets, extent - aligns_corners)
        centres = offsets / where(equal(span, 0), 1, span)
        grid = grid + column * shapes.along(centres, axis, count + 2)
    return grid
