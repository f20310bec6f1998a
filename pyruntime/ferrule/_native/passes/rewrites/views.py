"""Follows axes through chains of `reshape` and `permute`."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.ir import Node, Size, families
from ferrule._native.ir import primitives as p
from ferrule._native.passes.rewrites.usage import Usage


def under_views(node: Node, usage: Usage | None = None) -> tuple[Node, list[Node]]:
    """What it is a view of, and the views from there on. With `usage`, only private ones."""
    views: list[Node] = []
    while node.op in families.REARRANGEMENTS and (usage is None or usage.is_private(node)):
        views.insert(0, node)
        node = node.inputs[0]
    return node, views


def _leading_counts(shape: Sequence[Size]) -> dict[tuple[Size, Size], int]:
    found = {}
    count: Size = 1
    for axis, extent in enumerate(shape):
        if extent != 1:
            found[count, extent] = axis
            count = count * extent
    return found


def kept_axes(base: Node, views: Sequence[Node]) -> dict[int, int]:
    """Where each axis of `base` ends up, if it is neither split nor merged, and not of extent 1."""
    kept = {axis: axis for axis, extent in enumerate(base.shape) if extent != 1}
    for view in views:
        if view.op == "permute":
            step = {axis: place for place, axis in enumerate(view["axes"])}
        else:
            before, after = _leading_counts(view.inputs[0].shape), _leading_counts(view.shape)
            step = {axis: after[key] for key, axis in before.items() if key in after}
        kept = {first: step[last] for first, last in kept.items() if last in step}
    return kept


def viewed(x: Node, views: Sequence[Node]) -> Node:
    """The same views of `x`, whose extents may be others along the axes that they keep."""
    for view in views:
        if view.op == "permute":
            x = p.permute(x, view["axes"])
        else:
            shape = list(view.shape)
            for before, after in kept_axes(view.inputs[0], [view]).items():
                shape[after] = x.shape[before]
            x = p.reshape(x, shape)
    return x


def moved(x: Node, axes: dict[int, int], rank: int) -> Node | None:
    """With its axes at the places that `axes` gives. None if it varies along any other."""
    varying = [axis for axis, extent in enumerate(x.shape) if extent != 1]
    if not set(varying) <= set(axes):
        return None
    shape: list[Size] = [1] * rank
    for axis in varying:
        shape[axes[axis]] = x.shape[axis]
    order = sorted(range(x.rank), key=lambda axis: axes.get(axis, -1))
    return p.reshape(p.permute(x, order), shape)
