"""The built-in losses, as graphs. Each gives a value for each element of its target."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ferrule._native.builders import norms, shapes
from ferrule._native.builders.elementwise import clamp, equal, where
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Check, Node, Shape
from ferrule._native.ir import primitives as p

NAMES = ("mse", "l1", "huber", "cross_entropy", "classes")
IGNORED_CLASS = -100


class Numbers(NamedTuple):
    """Scalars in float64, in the order of capi/training/gradients.c."""

    scale: Node
    is_mean: Node
    #: The batch is a part of one whose count the term's factor has been divided by.
    is_part: Node
    delta: Node
    smoothing: Node


class Target(NamedTuple):
    values: Node
    mask: Node | None


class Term(NamedTuple):
    #: In float64.
    loss: Node
    #: What that sums up.
    values: Node
    checks: Sequence[Check] = ()


def _class_axis(y: Node) -> int:
    if not y.rank:
        raise NotLowerable("its result has no axis of classes")
    return min(1, y.rank - 1)


def target_of(name: str, y: Node) -> tuple[str, Shape]:
    """Its dtype and shape."""
    if name != "classes":
        return y.dtype, y.shape
    axis = _class_axis(y)
    return "int64", (*y.shape[:axis], *y.shape[axis + 1 :])


def total(x: Node) -> Node:
    return p.reshape(p.cast(p.reduce("sum", x, range(x.rank)), "float64"), ())


def reduced(values: Node, mask: Node | None, count: Node, numbers: Numbers) -> Node:
    weighed = values if mask is None else where(equal(mask, 0), 0, values) * mask
    return total(weighed) / where(numbers.is_mean > numbers.is_part, count, 1.0)


def _between(name: str, difference: Node, delta: Node) -> Node:
    if name == "mse":
        return difference * difference
    if name == "l1":
        return p.apply("abs", difference)
    near = p.detach(clamp(difference, -delta, delta))
    return near * (difference - 0.5 * near)


def term(name: str, y: Node, given: Target, numbers: Numbers) -> Term:
    (target, mask), graph, checks = given, y.graph, []
    delta, smoothing = (p.cast(x, y.dtype) for x in (numbers.delta, numbers.smoothing))
    if name == "classes":
        kept = p.cast(~equal(target, IGNORED_CLASS), y.dtype)
        mask = kept if mask is None else kept * mask

    def where_read(x: Node) -> Node:
        return x if mask is None else where(equal(mask, 0), 0, x)

    count = p.cast(graph.size(target.count), "float64") if mask is None else total(mask)
    if name in ("classes", "cross_entropy"):
        axis, target = _class_axis(y), where_read(target)
        logarithms, classes = norms.log_softmax(y, axis), graph.size(y.shape[axis])
        even = smoothing / p.cast(classes, y.dtype)
    if name == "classes":
        message = "a target holds a class that the result lacks. Classes count from 0."
        checks.append(Check((target >= 0) & (target < classes), message))
        is_own = equal(shapes.unsqueeze(target, axis), shapes.positions(y, axis))
        parts = where(is_own, logarithms * (1 - smoothing), 0)
        parts = parts + where(equal(even, 0), 0, logarithms * even)
        values = -shapes.squeeze(p.reduce("sum", parts, [axis]), axis)
    elif name == "cross_entropy":
        values = -logarithms * (target * (1 - smoothing) + even)
        count = count / p.cast(classes, "float64")
    else:
        values = _between(name, where_read(y - target), delta)
    return Term(reduced(values, mask, count, numbers), values, checks)
