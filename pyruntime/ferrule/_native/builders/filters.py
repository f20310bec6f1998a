"""The gradient of a convolution by its weight."""

from __future__ import annotations

import itertools
from typing import Iterator, Sequence

from ferrule._native.builders import padding, shapes
from ferrule._native.builders.convolutions import windows
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p


def weight_gradient(conv: Node, adjoint: Node) -> Node:
    (x, weight), groups = conv.inputs, conv["groups"]
    x, taps = padding.constant(x, conv["padding"]), sizes.numbers(weight.shape[2:])
    if set(conv["stride"]) == {1}:
        # On the grid of the input, each tap is a shift along one long axis, and needs no copy.
        adjoint = padding.constant(
            adjoint, [(0, a - b) for a, b in zip(x.shape, adjoint.shape)][2:]
        )
        shifts = list(_shifts(x.shape[2:], taps, conv["dilation"]))
        x, adjoint = _by_point(x, groups), _by_point(adjoint, groups)
        count = x.graph.conditions.larger(x.shape[0] - shifts[-1], 0)
        seen = [p.narrow(x, 0, shift, count) for shift in shifts]
        adjoint = p.narrow(adjoint, 0, 0, count)
    else:
        seen = [
            _by_point(each, groups) for each in windows(x, taps, conv["stride"], conv["dilation"])
        ]
        adjoint = _by_point(adjoint, groups)
    by_tap = [
        p.contract(shapes.unsqueeze(adjoint, 3), shapes.unsqueeze(each, 2), [0]) for each in seen
    ]
    return p.reshape(shapes.stack(by_tap, 4), weight.shape)


def _by_point(x: Node, groups: int) -> Node:
    """[points, groups, channels]"""
    points = sizes.product([x.shape[0], *x.shape[2:]])
    return p.reshape(shapes.move_axes(x, 1, -1), (points, groups, x.shape[1] // groups))


def _shifts(grid: Sequence[Size], taps: Sequence[int], dilation: Sequence[int]) -> Iterator[Size]:
    steps = [spacing * sizes.product(grid[axis + 1 :]) for axis, spacing in enumerate(dilation)]
    for tap in itertools.product(*map(range, taps)):
        yield sum(index * step for index, step in zip(tap, steps))
