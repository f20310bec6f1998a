"""Rules that sort and search."""

from __future__ import annotations

import functools
from typing import Any

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, reductions, shapes, sorting
from ferrule._native.frontends.torch.rules.promotion import as_node, promoted
from ferrule._native.frontends.torch.rules.reductions import reduced, with_places
from ferrule._native.frontends.torch.rules.table import Context, rule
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


def _quantile(
    skips_nan: bool,
    x: Node,
    q: Any,
    context: Context,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Node:
    q = as_node(x.graph, q, x.dtype)
    context.check((q >= 0) & (q <= 1), "the model asks for a quantile outside 0 to 1")
    shape = reduced(reductions.total, x, dim, keepdim).shape
    lines = shapes.flatten(x) if dim is None or not x.rank else shapes.move_axes(x, dim, -1)
    last, count = lines.rank - 1, lines.shape[-1]
    x.graph.conditions.require_at_least(count, 1)
    numbers = reductions.total(p.cast(~e.is_nan(lines), x.dtype), [last])
    ranks = shapes.flatten(q) * e.clamp(numbers - 1, 0)
    if not skips_nan:
        ranks = e.where(numbers < count, count - 1, ranks)
    ordered = sorting.ranked(lines, last, 0, count)[0]

    def at(places: Node) -> Node:
        return p.gather(ordered, p.cast(e.saturate(places, 0, count - 1), "int64"), last)

    below, above = p.apply("floor", ranks), e.ceil(ranks)
    if interpolation in ("linear", "midpoint"):
        share = ranks - below if interpolation == "linear" else p.scalar_like(x, 0.5)
        values = e.lerp(at(below), at(above), share)
    else:
        chosen = {"lower": below, "higher": above, "nearest": p.apply("round", ranks)}
        values = at(chosen[interpolation])
    return p.reshape(shapes.move_axes(values, -1, 0), (*q.shape, *shape))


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
    quantile=functools.partial(_quantile, False),
    nanquantile=functools.partial(_quantile, True),
    msort=lambda x: _sort(x, 0)[0],
    bucketize=lambda x, boundaries, **options: _search(boundaries, x, **options),
)
