"""Sorting, and searching in what is sorted. NaN counts as the largest value."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.builders import running, shapes
from ferrule._native.builders.elementwise import where
from ferrule._native.ir import Formula, Node, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.scans import scan

#: Up to this many constant boundaries, comparing with all is quicker than bisecting.
_FEW_BOUNDARIES = 32
#: The most bisections for a number of boundaries that only the call knows.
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


def search(boundaries: Node, values: Node, right: bool, is_sorted: bool = False) -> Node:
    """How many boundaries lie below each value, or at it too if `right`. The boundaries are one
    vector, or else share all but their last axis with the values."""
    graph, count = values.graph, boundaries.shape[shapes.axis_of(boundaries, -1)]
    is_one_vector = boundaries.rank == 1
    # A caller's boundaries may be out of order, and then only bisecting gives what torch does.
    if is_one_vector and values.op == "iota" and (is_sorted or not _is_given(boundaries)):
        return _search_all_places(boundaries, values.count, right)
    wanted = p.detach(shapes.unsqueeze(values, -1) if is_one_vector else values)

    def is_passed(boundary: Node) -> Node:
        return ~(boundary > wanted if right else boundary >= wanted)

    if is_one_vector and boundaries.is_constant and count <= _FEW_BOUNDARIES:  # type: ignore[operator]
        # They are counted in the values' own dtype, whose vectors may have more lanes.
        counting = wanted.dtype if wanted.is_real else "int64"
        passed = (p.cast(is_passed(each), counting) for each in shapes.unbind(boundaries, 0))
        total = sum(passed, shapes.full(graph, wanted.shape, 0, counting))
        return p.reshape(p.cast(total, "int64"), values.shape)
    if isinstance(count, Formula):
        graph.conditions.require_at_least(count, 1)
        graph.conditions.require_at_least(2**_MOST_BISECTIONS - 1, count)
    boundaries = p.with_rank(p.detach(boundaries), wanted.rank)

    def bisected(low: Node, high: Node) -> Sequence[Node]:
        middle = p.apply("shift_right", low + high, 1)
        boundary = p.gather(boundaries, p.apply("minimum", middle, count - 1), wanted.rank - 1)
        goes_up = is_passed(boundary) & (low < high)
        return where(goes_up, middle + 1, low), where(goes_up, high, middle)

    ends: Sequence[Node] = [shapes.full(graph, wanted.shape, end, "int64") for end in (0, count)]
    if isinstance(count, Formula):
        bits = sum(graph.conditions.smaller(count // 2**bit, 1) for bit in range(_MOST_BISECTIONS))
        ends = scan(lambda ends, _: (bisected(*ends), []), ends, [graph.iota(bits)])[0]
    else:
        for _ in range(count.bit_length()):
            ends = bisected(*ends)
    return p.reshape(ends[0], values.shape)


def _is_given(x: Node) -> bool:
    return any(node.op in ("input", "slot", "random") for node in in_order([x]))


def _search_all_places(boundaries: Node, count: Size, right: bool) -> Node:
    """For the values 0, 1, 2 and so on, a running count does it."""
    firsts = boundaries if right else p.apply("minimum", boundaries, count) + 1
    firsts = p.apply("minimum", p.apply("maximum", firsts, 0), count)
    ones = shapes.full(boundaries.graph, boundaries.shape, 1, "int64")
    return running.total(p.narrow(p.scatter("sum", ones, firsts, 0, count + 1), 0, 0, count), 0)
