"""Padding of the last axes of an array."""

from __future__ import annotations

from typing import Sequence, Tuple

from ferrule._native.builders import shapes
from ferrule._native.ir import Node, Operand, Size
from ferrule._native.ir import primitives as p

#: The elements to add before and after each of the last axes. A negative number crops.
Widths = Sequence[Tuple[Size, Size]]


def _for_all_axes(x: Node, widths: Widths) -> list[tuple[Size, Size]]:
    if widths:
        shapes.axis_of(x, -len(widths))
    return [(0, 0)] * (x.rank - len(widths)) + list(widths)


def cropped(x: Node, widths: Widths) -> tuple[Node, list[tuple[Size, Size]]]:
    """`x` less what the negative widths take away, and the widths that are left to add."""
    conditions, left = x.graph.conditions, []
    for axis, pair in enumerate(_for_all_axes(x, widths)):
        before, after = (conditions.smaller(width, 0) for width in pair)
        conditions.require_at_least(x.shape[axis], -before - after)
        x = p.narrow(x, axis, -before, x.shape[axis] + before + after)
        left.append((pair[0] - before, pair[1] - after))
    return x, left[x.rank - len(widths) :]


def constant(x: Node, widths: Widths, value: Operand = 0) -> Node:
    widths = _for_all_axes(x, widths)
    shape = [extent + before + after for extent, (before, after) in zip(x.shape, widths)]
    inner, added = cropped(x, widths)
    filler = p.expand(shapes.scalar(x.graph, value, x.dtype), shape)
    return p.update(filler, inner, [before for before, _ in added])


def reflect(x: Node, widths: Widths) -> Node:
    """3 2 | 1 2 3 4 | 3 2. It crops last, so a cropped element may still be mirrored."""
    for axis, (before, after) in enumerate(_for_all_axes(x, widths)):
        extent, added = x.shape[axis], _added(x, before, after)
        if added != (0, 0):
            for width in added:
                x.graph.conditions.require_at_least(extent, width + 1)
            head = p.narrow(x, axis, added[0], added[0], -1)
            x = p.concat([head, x, p.narrow(x, axis, extent - 2, added[1], -1)], axis)
        x = shapes.narrow(x, axis, added[0] - before, extent + before + after)
    return x


def replicate(x: Node, widths: Widths) -> Node:
    """1 1 | 1 2 3 4 | 4 4. It crops last."""
    for axis, (before, after) in enumerate(_for_all_axes(x, widths)):
        extent, added = x.shape[axis], _added(x, before, after)
        if added != (0, 0):
            x.graph.conditions.require_at_least(extent, 1)
            head, tail = (
                p.expand(p.narrow(x, axis, place, 1), p.replaced(x.shape, axis, width))
                for place, width in zip((0, extent - 1), added)
            )
            x = p.concat([head, x, tail], axis)
        x = shapes.narrow(x, axis, added[0] - before, extent + before + after)
    return x


def circular(x: Node, widths: Widths) -> Node:
    """3 4 | 1 2 3 4 | 1 2. It crops first, and wraps what is left."""
    for axis, (before, after) in enumerate(_for_all_axes(x, widths)):
        added = _added(x, before, after)
        extent = x.shape[axis] + before + after - sum(added)
        x = shapes.narrow(x, axis, added[0] - before, extent)
        for width in added:
            x.graph.conditions.require_at_least(extent, width)
        head = p.narrow(x, axis, extent - added[0], added[0])
        x = p.concat([head, x, p.narrow(x, axis, 0, added[1])], axis)
    return x


def _added(x: Node, before: Size, after: Size) -> tuple[Size, Size]:
    is_positive = x.graph.conditions.decide_at_least
    return before if is_positive(before, 0) else 0, after if is_positive(after, 0) else 0
