"""The primitives that compute nothing: marks, views and joins."""

from __future__ import annotations

from functools import partial

import numpy as np

from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import (
    as_it_was,
    common_dtype,
    common_shape,
    later,
    linear,
    summed_to,
)
from ferrule._native.ir.evaluate import Call
from ferrule._native.ir.node import Node
from ferrule._native.ir.regions import Region, zeros
from ferrule._native.ir.sizes import Shape
from ferrule._native.ir.table import define

_move = partial(define, dtype=common_dtype, tangent=linear, touched=lambda node: ())
_mark = partial(_move, shape=common_shape, meaning=lambda call, x: x, stacked=lambda node, x: x)


def _reshaped_shape(node: Node, x: Node) -> Shape:
    # Equal counts may follow from several conditions together, which only numbers can show.
    assert node.graph.conditions.hint(x.count - node.count) == 0, "the counts of elements differ"
    return node.shape


def _permuted_shape(node: Node, x: Node) -> Shape:
    assert sorted(node["axes"]) == list(range(x.rank)), "it must name each axis once"
    return tuple(x.shape[axis] for axis in node["axes"])


def _region_shape(node: Node, whole: Node, part: Node) -> Shape:
    ranks = {whole.rank, part.rank, len(node["starts"]), len(node["steps"])}
    assert len(ranks) == 1 and all(node["steps"]), "it needs a start and a step for each axis"
    return whole.shape if node.op == "update" else part.shape


def _cut_axes(node: Node) -> list[int]:
    return Region.of(node).cut_axes(node.inputs[0].shape)


def _slices(call: Call, shape: tuple[int, ...]) -> tuple[slice, ...]:
    slices = []
    for start, step, count in zip(map(call.number, call.node["starts"]), call.node["steps"], shape):
        stop = start + step * count
        slices.append(slice(start, stop if stop >= 0 else None, step) if count else slice(0))
    return tuple(slices)


def _updated(call: Call, base: np.ndarray, part: np.ndarray) -> np.ndarray:
    result = base.copy()
    result[_slices(call, part.shape)] = part
    return result


def _update_adjoint(node: Node, adjoint: Node, place: int) -> Node:
    region = Region.of(node)
    return region.read(adjoint) if place else region.write(adjoint, zeros(node.inputs[1]))


def _joined_shape(node: Node, *parts: Node) -> Shape:
    axis = node["axis"]
    extent = sum(part.shape[axis] for part in parts)
    return p.replaced(common_shape(node, *parts, without=[axis]), axis, extent)


def _concat_adjoint(node: Node, adjoint: Node, place: int) -> Node:
    axis = node["axis"]
    start = sum(each.shape[axis] for each in node.inputs[:place])
    return p.narrow(adjoint, axis, start, node.inputs[place].shape[axis])


# fmt: off
_mark(
    "detach", "mark",
    build=lambda node, x: p.detach(x),
    tangent=lambda node, changes: None,
    adjoint=lambda node, adjoint, _: None,
)
_mark(
    "variable", "mark", "serial",
    build=as_it_was,
    tangent=lambda node, changes: changes[0],
    adjoint=lambda node, adjoint, _: adjoint,
    varies=True,
)
_move(
    "reshape", "rearrangement",
    shape=_reshaped_shape,
    meaning=lambda call, x: x.reshape(call.shape),
    build=lambda node, x: p.reshape(x, node.shape),
    adjoint=lambda node, adjoint, _: p.reshape(adjoint, node.inputs[0].shape),
    stacked=lambda node, x: p.reshape(x, (x.shape[0], *node.shape)),
)
_move(
    "permute", "rearrangement", "axes",
    shape=_permuted_shape,
    meaning=lambda call, x: x.transpose(call.node["axes"]),
    build=lambda node, x: p.permute(x, node["axes"]),
    adjoint=lambda node, adjoint, _: p.permute(adjoint, np.argsort(node["axes"]).tolist()),
    stacked=lambda node, x: p.permute(x, [0, *later(node["axes"])]),
)
_move(
    "expand", "window",
    shape=lambda node, x: common_shape(node, node, x),
    meaning=lambda call, x: np.broadcast_to(x, call.shape),
    build=lambda node, x: p.expand(x, node.shape),
    adjoint=lambda node, adjoint, _: summed_to(adjoint, node.inputs[0].shape),
    stacked=lambda node, x: x,
)
_move(
    "slice", "window", "starts", "steps",
    shape=lambda node, x: _region_shape(node, x, node),
    meaning=lambda call, x: x[_slices(call, call.shape)],
    build=lambda node, x: p.take_region(x, node["starts"], node.shape, node["steps"]),
    adjoint=lambda node, adjoint, _: (adjoint, Region.of(node)),
    stacked=lambda node, x: p.take_region(
        x, (0, *node["starts"]), (x.shape[0], *node.shape), (1, *node["steps"])
    ),
    touched=_cut_axes,
)
_move(
    "update", "join", "starts", "steps",
    shape=_region_shape,
    meaning=_updated,
    build=lambda node, base, part: p.update(base, part, **node.attributes),
    adjoint=_update_adjoint,
    stacked=lambda node, base, x: p.update(base, x, (0, *node["starts"]), (1, *node["steps"])),
    touched=_cut_axes,
)
_move(
    "concat", "join", "axis",
    shape=_joined_shape,
    meaning=lambda call, *parts: np.concatenate(parts, call.node["axis"]),
    build=lambda node, *parts: p.concat(parts, node["axis"]),
    adjoint=_concat_adjoint,
    stacked=lambda node, *parts: p.concat(parts, node["axis"] + 1),
)
