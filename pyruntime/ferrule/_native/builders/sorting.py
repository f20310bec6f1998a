"""Sorting, and searching in what is sorted. NaN counts as the largest value."""

from __future__ import annotations

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import where
from ferrule._native.ir import Formula, Node, Size
from ferrule._native.ir import primitives as p

#: Up to this many constant boundaries, comparing with all is quicker than bisecting.
_FEW_BOUNDARIES = 32
#: Bisections for a number of boundaries that only the call knows.
_MOST_BISECTIONS = 26


def order(x: Node, axis: int, descending: bool = False) -> Node:
    """Equal values keep their order."""
    keys = p.cast(x, "int64") if x.dtype == "bool" else p.detach(x)
    return p.argsort(keys, shapes.axis_of(x, axis), descending)


def ranked(
    x: Node, axis: int, start: Size, count: Size, descending: bool = False
) -> tuple[Node, Node]:
    """`count` of the sorted values from the `start`-th on, and where they were."""
    x.graph.conditions.require_at_least(start, 0)
    places = shapes.narrow(order(x, axis, descending), axis, start, count)
    return p.gather(x, places, shapes.axis_of(x, axis)), places


def search(boundaries: Node, values: Node, right: bool) -> Node:
    """How many boundaries lie below each value, or at it too if `right`. The boundaries are one
    vector, or else share all but their last axis with the values."""
    graph, count = values.graph, boundaries.shape[shapes.axis_of(boundaries, -1)]
    is_one_vector = boundaries.rank == 1
    wanted = shapes.unsqueeze(values, -1) if is_one_vector else values

    def is_passed(boundary: Node) -> Node:
        return ~(boundary > wanted if right else boundary >= wanted)

    if is_one_vector and boundaries.is_constant and count <= _FEW_BOUNDARIES:  # type: ignore[operator]
        passed = p.cast(is_passed(boundaries), "int64")
        return p.reshape(p.reduce("sum", passed, [values.rank]), values.shape)
    if isinstance(count, Formula):
        graph.conditions.require_at_least(count, 1)
        graph.conditions.require_at_least(2**_MOST_BISECTIONS - 1, count)
    boundaries = p.with_rank(p.detach(boundaries), wanted.rank)
    low, high = (shapes.full(graph, wanted.shape, end, "int64") for end in (0, count))
    for _ in range(_MOST_BISECTIONS if isinstance(count, Formula) else count.bit_length()):
        middle = p.apply("floor_divide", low + high, 2)
        boundary = p.gather(boundaries, p.apply("minimum", middle, count - 1), wanted.rank - 1)
        goes_up = is_passed(boundary) & (low < high)
        low, high = where(goes_up, middle + 1, low), where(goes_up, high, middle)
    return p.reshape(low, values.shape)
