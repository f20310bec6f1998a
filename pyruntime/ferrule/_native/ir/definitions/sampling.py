"""`sample`, which reads a field around places that are values, and its adjoint `deposit`.

A field is [..., channels, *grid], and what is read is [..., channels, *points], with as many axes
of points as the grid has. For each of those there are places [..., 1, *points], counted in cells.
Along an axis, a place has a run of taps around it. The `weights` of each are a polynomial of how
far the place is past a whole cell. `outside` says what a tap beyond the grid reads.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, Iterator, Sequence, Tuple

import numpy as np

from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import common_dtype, plus
from ferrule._native.ir.evaluate import Call, wide
from ferrule._native.ir.node import Node
from ferrule._native.ir.sizes import Size
from ferrule._native.ir.table import define

OUTSIDES = ("zeros", "border", "mirrored at edges", "mirrored at centres")
#: For each tap, as many coefficients as there are taps, in ascending order.
Polynomials = Tuple[Tuple[float, ...], ...]


def sample(
    field: Node, places: Sequence[Node], weights: Sequence[Polynomials], outside: str
) -> Node:
    shape = (*field.shape[: -len(places)], *places[0].shape[-len(places) :])
    how = {"weights": tuple(weights), "outside": outside}
    return field.graph.node("sample", [field, *places], field.dtype, shape, **how)


def _deposit(values: Node, places: Sequence[Node], grid: Sequence[Size], **how: Any) -> Node:
    shape = (*values.shape[: -len(places)], *grid)
    return values.graph.node("deposit", [values, *places], values.dtype, shape, **how)


def _grid_axes(node: Node) -> range:
    return range(node.rank - len(node["weights"]), node.rank)


def _like(node: Node, x: Node, *places: Node, **changed: Any) -> Node:
    how = {**node.attributes, **changed}
    if node.op == "sample":
        return sample(x, places, **how)
    return _deposit(x, places, node.shape[-len(places) :], **how)


def _slopes(node: Node, axis: int) -> tuple[Polynomials, ...] | None:
    """The weights, differentiated by the places along one axis. None if they are zero."""
    weights = list(node["weights"])
    weights[axis] = tuple((*(n * c for n, c in enumerate(tap) if n), 0) for tap in weights[axis])
    return tuple(weights) if any(map(any, weights[axis])) else None


def _tangent(node: Node, changes: Sequence[Node | None]) -> Node | None:
    x, *places = node.inputs
    terms = [changes[0] and _like(node, changes[0], *places)]
    for axis, change in enumerate(changes[1:]):
        if change is None or not (slopes := _slopes(node, axis)):
            continue
        if node.op == "sample":
            terms.append(_like(node, x, *places, weights=slopes) * change)
        else:
            terms.append(_like(node, x * change, *places, weights=slopes))
    return functools.reduce(plus, terms)


def _adjoint(node: Node, adjoint: Node, place: int) -> Node | None:
    x, *places = node.inputs
    if not place and node.op == "sample":
        return _deposit(adjoint, places, x.shape[-len(places) :], **node.attributes)
    if not place:
        return sample(adjoint, places, **node.attributes)
    field, values = (x, adjoint) if node.op == "sample" else (adjoint, x)
    if not (slopes := _slopes(node, place - 1)):
        return None
    products = sample(field, places, slopes, node["outside"]) * values
    return p.reduce("sum", products, [node.rank - len(places) - 1])


def _brought_inside(cells: np.ndarray, extent: int, outside: str) -> np.ndarray:
    if outside == "mirrored at edges":
        cells = np.minimum(cells % (2 * extent), (-1 - cells) % (2 * extent))
    elif outside == "mirrored at centres" and extent > 1:
        cells = np.minimum(cells % (2 * extent - 2), -cells % (2 * extent - 2))
    return cells if outside == "zeros" else cells.clip(0, extent - 1)


def _corners(node: Node, grid: Sequence[int], places: Sequence[np.ndarray]) -> Iterator[Any]:
    """For each combination of taps: its flat cells, whether they are inside, and their weights."""

    def taps(place: np.ndarray, extent: int, polynomials: Polynomials) -> Iterator[Any]:
        place = wide(place).reshape(
            *place.shape[: -len(grid)], math.prod(place.shape[-len(grid) :])
        )
        for tap, coefficients in enumerate(polynomials, -((len(polynomials) - 1) // 2)):
            cells = _brought_inside(np.floor(place) + tap, extent, node["outside"])
            is_inside = (cells >= 0) & (cells < extent)
            weight = functools.reduce(lambda rest, c: rest * (place % 1) + c, coefficients[::-1])
            yield np.where(is_inside, cells, 0).astype(int), is_inside, weight

    for corner in itertools.product(*map(taps, places, grid, node["weights"])):
        cells, insides, weights = zip(*corner)
        yield np.ravel_multi_index(cells, grid), np.all(insides, 0), math.prod(weights)


def _sampled(call: Call, field: np.ndarray, *places: np.ndarray) -> np.ndarray:
    lead, grid = field.shape[: -len(places)], field.shape[-len(places) :]
    flat = wide(field).reshape(*lead, math.prod(grid))
    terms = (
        np.where(is_inside, np.take_along_axis(flat, cells, -1), 0) * weights
        for cells, is_inside, weights in _corners(call.node, grid, places)
    )
    return functools.reduce(np.add, terms).reshape(call.shape)


def _deposited(call: Call, values: np.ndarray, *places: np.ndarray) -> np.ndarray:
    lead, grid = call.shape[: -len(places)], call.shape[-len(places) :]
    values = values.reshape(*lead, math.prod(values.shape[-len(places) :]))
    flat, lines = np.zeros((*lead, math.prod(grid))), np.indices(values.shape, sparse=True)[:-1]
    for cells, is_inside, weights in _corners(call.node, grid, places):
        np.add.at(flat, (*lines, cells), np.where(is_inside, values * weights, 0))
    return flat.reshape(call.shape)


for _name, _meaning in (("sample", _sampled), ("deposit", _deposited)):
    define(
        *(_name, "transform", "weights", "outside"),
        dtype=common_dtype,
        shape=lambda node, x, *places: (*x.shape[: -len(places)], *node.shape[-len(places) :]),
        meaning=_meaning,
        build=_like,
        tangent=_tangent,
        adjoint=_adjoint,
        stacked=_like,
        touched=_grid_axes,
    )
