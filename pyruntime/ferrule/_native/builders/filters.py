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
    taps = sizes.numbers(weight.shape[2:])
    x, adjoint, abreast = padding.constant(x, conv["padding"]), shapes.move_axes(adjoint, 1, -1), 1
    if set(conv["stride"]) == {1}:
        # On the grid of the input, each tap is a shift along one long axis, and needs no copy.
        gaps = [(0, whole - own) for whole, own in zip(x.shape[2:], adjoint.shape[1:])]
        adjoint = _by_point(padding.constant(adjoint, [*gaps, (0, 0)]), groups)
        shifts = list(_shifts(x.shape[2:], taps, conv["dilation"]))
        x = _by_point(shapes.move_axes(x, 1, -1), groups)
        count = x.graph.conditions.larger(x.shape[0] - shifts[-1], 0)
        seen = [p.narrow(x, 0, shift, count) for shift in shifts]
        adjoint = p.narrow(adjoint, 0, 0, count)
        # The channels of a row of taps then follow one another, and fill a wider tile.
        abreast = taps[-1] if groups == conv["dilation"][-1] == 1 else 1
    else:
        moved = windows(x, taps, conv["stride"], conv["dilation"])
        seen = [_by_point(shapes.move_axes(each, 1, -1), groups) for each in moved]
        adjoint = _by_point(adjoint, groups)
    left = shapes.unsqueeze(shapes.unsqueeze(adjoint, 3), 3)
    rows = (seen[first : first + abreast] for first in range(0, len(seen), abreast))
    by_row = [p.contract(left, p.concat(list(map(_as_right, row)), 3), [0]) for row in rows]
    return p.reshape(shapes.transpose(p.concat(by_row, 3)), weight.shape)


def _by_point(x: Node, groups: int) -> Node:
    """From channels last to [points, groups, channels]."""
    return p.reshape(x, (sizes.product(x.shape[:-1]), groups, x.shape[-1] // groups))


def _as_right(x: Node) -> Node:
    """With axes for the outputs and for the taps."""
    return p.reshape(x, (*x.shape[:2], 1, 1, x.shape[2]))


def _shifts(grid: Sequence[Size], taps: Sequence[int], dilation: Sequence[int]) -> Iterator[Size]:
    steps = [spacing * sizes.product(grid[axis + 1 :]) for axis, spacing in enumerate(dilation)]
    for tap in itertools.product(*map(range, taps)):
        yield sum(index * step for index, step in zip(tap, steps))
