"""Sums of products: `contract` and `conv`."""

from __future__ import annotations

import itertools
from typing import Any, Sequence

import numpy as np

from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import (
    common_dtype,
    common_shape,
    factor_adjoint,
    later,
    linear_in_first,
    plus,
    swapped,
)
from ferrule._native.ir.evaluate import Call, wide
from ferrule._native.ir.node import Node
from ferrule._native.ir.sizes import Shape
from ferrule._native.ir.table import define


def _contract(call: Call, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    operands: list[Any] = []
    for x in (a, b):
        axes = [axis for axis, extent in enumerate(x.shape) if extent != 1]
        operands += [wide(x).reshape([x.shape[axis] for axis in axes]), axes]
    kept = [axis for axis, extent in enumerate(call.shape) if extent != 1]
    return np.einsum(*operands, kept, optimize=True).reshape(call.shape)


def _contract_tangent(node: Node, changes: Sequence[Node | None]) -> Node | None:
    (a, b), (by_a, by_b), axes = node.inputs, changes, node["axes"]
    return plus(by_a and p.contract(by_a, b, axes), by_b and p.contract(a, by_b, axes))


def _conv_shape(node: Node, x: Node, weight: Node) -> Shape:
    assert weight.is_constant and x.rank == weight.rank, "its weight is no constant of its rank"
    assert node.graph.conditions.same(x.shape[1], weight.shape[1] * node["groups"])
    grid = zip(x.shape[2:], weight.shape[2:], node["padding"], node["dilation"], node["stride"])
    extents = ((n + sum(pad) - (taps - 1) * d - 1) // step + 1 for n, taps, pad, d, step in grid)
    return (x.shape[0], weight.shape[0], *extents)


def _conv(call: Call, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    node, (batch, outputs, *grid) = call.node, call.shape
    x = np.pad(wide(x), [(0, 0), (0, 0), *(tuple(map(call.number, p)) for p in node["padding"])])
    groups, channels = node["groups"], weight.shape[1]
    whole: Any = slice(None)
    total = np.zeros((batch, groups, outputs // groups, int(np.prod(grid))))
    for tap in itertools.product(*map(range, weight.shape[2:])):
        steps = zip(tap, node["dilation"], node["stride"], grid)
        window = x[(whole, whole, *(slice(t * d, t * d + s * n, s) for t, d, s, n in steps))]
        matrices = weight[(whole, whole, *tap)].reshape(groups, -1, channels)
        total += matrices @ window.reshape(batch, groups, channels, total.shape[-1])
    return total.reshape(call.shape)


def _conv_adjoint(node: Node, adjoint: Node, place: int) -> Node:
    from ferrule._native.builders import convolutions, filters  # made of primitives in turn

    if place:
        return filters.weight_gradient(node, adjoint)
    (x, weight), before = node.inputs, [before for before, _ in node["padding"]]
    geometry = node["stride"], before, x.shape[2:], node["dilation"], node["groups"]
    return convolutions.transposed(adjoint, weight, None, *geometry)


def _conv_stacked(node: Node, x: Node, weights: Node) -> Node:
    """The directions join the batch, behind its rows, so that those still follow one another."""
    count, rows, *rest = x.shape
    y = p.conv(p.reshape(swapped(x), (rows * count, *rest)), node.inputs[1], **node.attributes)
    return swapped(p.reshape(y, (rows, count, *node.shape[1:])))


def _as_precise(old: Node, new: Node) -> Node:
    return p.rounding(new) if "rounds" in old.attributes else new


def _build_conv(node: Node, x: Node, weight: Node) -> Node:
    geometry = (node[name] for name in node.primitive.attributes)
    return _as_precise(node, p.conv(x, weight, *geometry))


# fmt: off
define(
    "contract", "product", "axes",
    dtype=common_dtype,
    shape=lambda node, a, b: common_shape(node, a, b, without=node["axes"]),
    meaning=_contract,
    build=lambda node, a, b: _as_precise(node, p.contract(a, b, node["axes"])),
    tangent=_contract_tangent,
    adjoint=factor_adjoint,
    stacked=lambda node, a, b: p.contract(a, b, later(node["axes"])),
    touched=lambda node: node["axes"],
)
define(
    "conv", "product", "stride", "padding", "dilation", "groups",
    dtype=common_dtype,
    shape=_conv_shape,
    meaning=_conv,
    build=_build_conv,
    tangent=linear_in_first,
    adjoint=_conv_adjoint,
    stacked=_conv_stacked,
    touched=lambda node: range(1, node.rank),
)
