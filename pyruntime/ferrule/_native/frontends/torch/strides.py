"""torch's strides, as far as they settle whether a reshape is a view or a copy."""

from __future__ import annotations

from typing import Callable, Optional

from ferrule._native.ir import Node, Shape, Size, sizes

#: None where they are not known.
Strides = Optional[Shape]
#: Says whether two sizes are equal.
Equal = Callable[[Size, Size], bool]


def contiguous(shape: Shape) -> Shape:
    return tuple(sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))


def is_contiguous(shape: Shape, strides: Strides, equal: Equal) -> bool:
    if strides is None:
        return False
    axes = zip(shape, strides, contiguous(shape))
    return all(equal(found, plain) or equal(extent, 1) for extent, found, plain in axes)


def reshaped(shape: Shape, strides: Shape, new: Shape, equal: Equal) -> Strides:
    """Those of a view with the new shape, or None if there can be no such view."""
    runs: list[tuple[Size, Size]] = []
    for extent, stride in zip(reversed(shape), reversed(strides)):
        if runs and equal(stride, runs[-1][0] * runs[-1][1]):
            runs[-1] = runs[-1][0] * extent, runs[-1][1]
        elif not equal(extent, 1):
            runs.append((extent, stride))
    found: list[Size] = []
    filled: Size = 1
    for extent in reversed(new):
        count, stride = runs[0] if runs else (1, 1)
        found.append(stride * filled)
        filled = filled * extent
        if runs and equal(filled, count):
            runs, filled = runs[1:], 1
    return None if runs else tuple(reversed(found))


def of_view(view: Node, base: Node, strides: Strides) -> Strides:
    """`view` is made from `base`, which has these strides."""
    if view is base or strides is None:
        return strides
    source = view.inputs[0]
    own = of_view(source, base, strides)
    if own is None or view.op == "detach":
        return own
    if view.op == "permute":
        return tuple(own[axis] for axis in view["axes"])
    if view.op == "slice":
        return tuple(stride * step for stride, step in zip(own, view["steps"]))
    if view.op == "expand":
        return tuple(s if a == b else 0 for s, a, b in zip(own, source.shape, view.shape))
    if view.op == "reshape":
        return reshaped(source.shape, own, view.shape, view.graph.conditions.same)
    return None
