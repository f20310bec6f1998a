"""Rules that sort and search."""

from __future__ import annotations

from typing import Any

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, reductions, shapes, sorting
from ferrule._native.frontends.torch.rules.promotion import promoted
from ferrule._native.frontends.torch.rules.reductions import with_places
from ferrule._native.frontends.torch.rules.table import rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import identity_of


@rule("sort")
def _sort(x: Node, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    whole = p.with_rank(x, 1)
    return _top(x, whole.shape[shapes.axis_of(whole, dim)], dim, descending)


@rule("topk")
def _top(x: Node, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if k == 1 and largest:
        return rule["max"](x, dim=dim, keepdim=True)
    return with_places(lambda x, axis: sorting.ranked(x, axis, 0, k, largest), x, dim, True)


@rule("kthvalue")
def _kth(x: Node, k: Size, dim: int = -1, keepdim: bool = False) -> Any:
    return with_places(lambda x, axis: sorting.ranked(x, axis, k - 1, 1), x, dim, keepdim)


def _lower_median(x: Node, axis: int) -> tuple[Node, Node]:
    """Or the first NaN, if there is one."""
    axis = shapes.axis_of(x, axis)
    middle = sorting.ranked(x, axis, (x.shape[axis] - 1) // 2, 1)[1]
    largest, its_place = reductions.extreme_with_place("max", x, axis)
    place = e.where(e.is_nan(largest), its_place, middle)
    return p.gather(x, place, axis), place


@rule("median")
def _median(x: Node, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is not None:
        return with_places(_lower_median, x, dim, keepdim)
    x = shapes.flatten(x)
    value = p.detach(_lower_median(x, 0)[0])
    # The elements that equal it share its derivative.
    ties = e.where(e.equal(x, value) | e.is_nan(x), x, identity_of("max", x.dtype))
    return p.reshape(p.reduce("max", ties, [0]), ())


@rule("searchsorted")
def _search(
    sorted_sequence: Node,
    self: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Node | None = None,
) -> Node:
    boundaries, values = promoted(sorted_sequence, self)
    if sorter is not None:
        boundaries = indexing.gather(boundaries, sorter, -1)
    return sorting.search(boundaries, values, right or side == "right")


@rule("isin")
def _is_in(elements: Any, test_elements: Any = None, test_element: Any = None, **how: Any) -> Node:
    elements, tests = promoted(elements, test_element if test_elements is None else test_elements)
    found = rule["any"](e.equal(shapes.unsqueeze(elements, -1), shapes.flatten(tests)), -1)
    return ~found if how.get("invert") else found


rule.update(
    argsort=lambda x, **options: _sort(x, **options)[1],
    msort=lambda x: _sort(x, 0)[0],
    bucketize=lambda x, boundaries, **options: _search(boundaries, x, **options),
)
