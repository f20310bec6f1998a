"""Regions of an array, as `slice` reads them and `update` writes them."""

from __future__ import annotations

import functools
from typing import NamedTuple, Sequence

from ferrule._native.ir import primitives as p
from ferrule._native.ir.conditions import Conditions
from ferrule._native.ir.node import Node
from ferrule._native.ir.sizes import Shape, Size


class Region(NamedTuple):
    starts: Shape
    shape: Shape
    steps: tuple[int, ...]

    @staticmethod
    def of(node: Node) -> Region:
        """What a slice reads, or an update writes."""
        starts = tuple(map(node.graph.conditions.resolve, node["starts"]))
        return Region(
            starts, (node.inputs[1] if node.op == "update" else node).shape, node["steps"]
        )

    @staticmethod
    def along(axis: int, start: Size, count: Size, shape: Shape) -> Region:
        starts = p.replaced((0,) * len(shape), axis, start)
        return Region(starts, p.replaced(shape, axis, count), (1,) * len(shape))

    def read(self, x: Node) -> Node:
        return p.take_region(x, self.starts, self.shape, self.steps)

    def write(self, base: Node, part: Node) -> Node:
        return p.update(base, part, self.starts, self.steps)

    def ends(self, axis: int) -> tuple[Size, Size]:
        """The lowest and the highest index."""
        last = self.starts[axis] + (self.shape[axis] - 1) * self.steps[axis]
        return (self.starts[axis], last) if self.steps[axis] > 0 else (last, self.starts[axis])

    def cut_axes(self, shape: Shape) -> list[int]:
        """The axes of an array of `shape` that it does not take whole and in order."""
        own = zip(self.starts, self.shape, self.steps, shape)
        return [axis for axis, (a, n, step, all_) in enumerate(own) if (a, n, step) != (0, all_, 1)]

    def misses(self, other: Region, conditions: Conditions) -> bool:
        """Whether they share no element, in any call."""
        for axis, (step, others_step) in enumerate(zip(self.steps, other.steps)):
            apart = self.starts[axis] - other.starts[axis]
            if apart == 0:
                continue
            if step == others_step and isinstance(apart, int) and apart % step:
                return True
            (low, high), (others_low, others_high) = self.ends(axis), other.ends(axis)
            if conditions.is_at_least(low, others_high + 1):
                return True
            if conditions.is_at_least(others_low, high + 1):
                return True
        return False

    def within(self, other: Region, conditions: Conditions) -> Region | None:
        """The same elements as a region of `other`'s, if it is certain to hold them all."""
        starts, steps = [], []
        for axis, unit in enumerate(other.steps):
            apart = self.starts[axis] - other.starts[axis]
            step = self.steps[axis] if self.shape[axis] != 1 else unit
            if step % unit or apart % unit != 0:
                return None
            starts.append(apart // unit)
            steps.append(step // unit)
        inner = Region(tuple(starts), self.shape, tuple(steps))
        for axis, extent in enumerate(other.shape):
            low, high = inner.ends(axis)
            if not (conditions.is_at_least(low, 0) and conditions.is_at_least(extent, high + 1)):
                return None
        return inner


def zeros(like: Node, shape: Sequence[Size] | None = None) -> Node:
    return p.expand(like.graph.constant(0, like.dtype), like.shape if shape is None else shape)


def common_axis(regions: Sequence[Region], shape: Shape) -> int | None:
    """The one axis along which the regions are runs, if they take all others whole."""
    axes = {axis for region in regions for axis in region.cut_axes(shape)}
    if len(axes) != 1:
        return None
    (axis,) = axes
    return axis if all(region.steps[axis] == 1 for region in regions) else None


def cuts_of(
    regions: Sequence[Region], axis: int, extent: Size, conditions: Conditions
) -> list[Size] | None:
    """Where runs along an axis start and stop, from 0 to `extent`, if their order is certain."""
    ends = [end for r in regions for end in (r.starts[axis], r.starts[axis] + r.shape[axis])]
    inner = [end for end in dict.fromkeys(ends) if end != 0 and end != extent]
    # By what is certain, since an example's sizes may tie where others do not.
    order = functools.cmp_to_key(lambda a, b: 1 if conditions.is_at_least(a, b) else -1)  # type: ignore[arg-type]
    cuts = [0, *sorted(inner, key=order), extent]
    return cuts if all(map(conditions.is_at_least, cuts[1:], cuts)) else None
