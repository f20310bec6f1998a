"""Reads a field at places that are values, as `grid_sample` does."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import equal, magnitude, saturate, where
from ferrule._native.errors import NotLowerable, WrongKind
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions import sampling

_MOST_AXES = 4
#: The cubic ones are Keys's, with a sharpness of -3/4.
_WEIGHTS: dict[str, sampling.Polynomials] = {
    "nearest": ((1,),),
    "linear": ((1, -1), (0, 1)),
    "cubic": (
        (0, -0.75, 1.5, -0.75),
        (1, 0, -2.25, 1.25),
        (0, 0.75, 1.5, -1.25),
        (0, 0, -0.75, 0.75),
    ),
}


class Sampling(NamedTuple):
    #: "linear", "nearest" or "cubic".
    mode: str
    #: What lies outside: "zeros", "border" or "reflection".
    padding: str
    #: -1 and 1 are the centres of the outermost cells, and not their outer edges.
    aligns_corners: bool


def _brought_inside(places: Node, extent: Size, how: Sampling) -> Node:
    if how.padding == "reflection":
        low = 0 if how.aligns_corners else -0.5
        span = p.apply("maximum", p.scalar_like(places, extent - how.aligns_corners), 1)
        distance = magnitude(places - low)
        rest = distance - p.apply("floor", distance / (span * 2)) * (span * 2)
        places = where(rest < span, rest, span * 2 - rest) + low
    return places if how.padding == "zeros" else saturate(places, 0, extent - 1)


def _pads_taps(how: Sampling) -> bool:
    """Whether it is the taps that are brought inside, and not the place."""
    return how.mode == "cubic" or (how.mode, how.padding) == ("nearest", "border")


def _places(coordinate: Node, extent: Size, how: Sampling) -> Node:
    """In cells."""
    if how.aligns_corners:
        places = (coordinate + 1) * (p.scalar_like(coordinate, extent - 1) / 2)
    else:
        places = (coordinate + 1) * (p.scalar_like(coordinate, extent) / 2) - 0.5
    places = places if _pads_taps(how) else _brought_inside(places, extent, how)
    return p.apply("round", places) if how.mode == "nearest" else places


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
    if len(extents) > _MOST_AXES:
        raise NotLowerable(f"it samples a field of more than {_MOST_AXES} axes")
    conditions.require_equal(grid.shape[-1], len(extents))
    coordinates = (shapes.unsqueeze(each, 1) for each in reversed(shapes.unbind(grid, -1)))
    places = [_places(each, extent, how) for each, extent in zip(coordinates, extents)]
    outside = how.padding if _pads_taps(how) else "zeros"
    if outside == "reflection":
        outside = "mirrored at centres" if how.aligns_corners else "mirrored at edges"
    return sampling.sample(x, places, [_WEIGHTS[how.mode]] * len(extents), outside)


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
