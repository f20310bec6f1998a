"""Buffers, and the strided views of them that steps read and write. All sizes may be symbolic."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import Collection, NamedTuple, Sequence

import numpy as np

from ferrule._native.ir import Node
from ferrule._native.ir.sizes import (
    Shape,
    Size,
    exact_quotient,
    is_static,
    product,
    value_of,
)


@dataclass(eq=False)
class Buffer:
    dtype: str
    count: Size
    #: How many scans enclose the steps that first fill it.
    depth: int = 0
    #: The constant whose values it holds, in row-major order.
    constant: Node | None = None
    #: A window has these three, and `count` positions: see capi/native/tensors/record.h.
    parent: Buffer | None = None
    start: Size = 0
    stride: Size = 0

    @property
    def root(self) -> Buffer:
        return self if self.parent is None else self.parent.root


def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def typical(size: Size) -> int:
    """Its magnitude when every symbol is large. No example enters, since layouts decide bits."""
    return abs(value_of(size, collections.defaultdict(lambda: 1024)))


class View(NamedTuple):
    buffer: Buffer
    offset: Size
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def permuted(self, axes: Sequence[int]) -> View:
        """Axes that are left out must have extent 1."""
        shape, strides = (tuple(of[axis] for axis in axes) for of in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def expanded(self, shape: Shape) -> View:
        strides = tuple(0 if n == 1 else stride for n, stride in zip(self.shape, self.strides))
        return self._replace(shape=tuple(shape), strides=strides)

    def region(self, starts: Sequence[Size], shape: Shape, steps: Sequence[int]) -> View:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides))
        strides = tuple(stride * step for stride, step in zip(self.strides, steps))
        return View(self.buffer, offset, tuple(shape), strides)

    def reshaped(self, shape: Sequence[Size]) -> View | None:
        """The same elements in row-major order, or None if no strides give that."""
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides))
        strides: list[Size] = []
        for extent in reversed(shape):
            left, stride = runs[-1]
            strides.append(0 if extent == 1 else stride)
            rest = exact_quotient(left, extent) if len(runs) > 1 else 0
            if rest is None:
                return (
                    self._replace(shape=tuple(shape), strides=(0,) * len(shape))
                    if 0 in shape
                    else None
                )
            runs[-1:] = [] if rest == 1 else [(rest, stride * extent)]
        return self._replace(shape=tuple(shape), strides=tuple(reversed(strides)))

    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost. Those that do not move through
        memory keep their places, but that axes of extent 1 come first."""
        long = [axis for axis, extent in enumerate(self.shape) if extent != 1]
        moving = [axis for axis in long if self.strides[axis] != 0]
        ranked = iter(sorted(moving, key=lambda axis: -typical(self.strides[axis])))
        units = [axis for axis in range(len(self.shape)) if axis not in long]
        return units + [next(ranked) if axis in moving else axis for axis in long]

    def is_adjacent(self, axis: int) -> bool:
        return self.strides[axis] == 1 or self.shape[axis] == 1

    def lean(self) -> View:
        """With extent 1 on the axes along which it repeats."""
        return self._replace(
            shape=tuple(1 if s == 0 else n for n, s in zip(self.shape, self.strides))
        )

    @property
    def is_known(self) -> bool:
        """Whether its elements are known before any call."""
        sizes = self.offset, *self.lean().shape, *self.strides
        return self.buffer.constant is not None and is_static(sizes)


def packed(buffer: Buffer, shape: Sequence[Size], order: Sequence[int] | None = None) -> View:
    """The whole buffer, with its axes in memory in this order: by default row-major."""
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = 0 if shape[axis] == 1 else stride
        stride = stride * shape[axis]
    return View(buffer, 0, tuple(shape), tuple(strides))


def view_through(node: Node, view: View) -> View | None:
    """None for a reshape that must copy."""
    if node.op == "permute":
        return view.permuted(node["axes"])
    if node.op == "slice":
        return view.region(node["starts"], node.shape, node["steps"])
    return view.expanded(node.shape) if node.op == "expand" else view.reshaped(node.shape)


def merge_axes(views: Sequence[View], apart: Collection[int] = ()) -> list[View]:
    """The views with as few axes as they can all have, and at least one. They have the extents of
    the first. An axis in `apart` stays as it is in each."""
    runs: list[list[int]] = []
    for axis, extent in enumerate(views[0].shape):
        if extent == 1 and axis not in apart:
            continue
        last = runs[-1][-1] if runs else None
        joins = last is not None and axis not in apart and last not in apart
        if joins and all(v.strides[runs[-1][-1]] == v.strides[axis] * extent for v in views):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return [
        view._replace(
            shape=tuple(
                product((view if run[0] in apart else views[0]).shape[axis] for axis in run)
                for run in runs
            )
            or (1,),
            strides=tuple(view.strides[run[-1]] for run in runs) or (0,),
        )
        for view in views
    ]
