"""Whether an operation in place reads what it writes, which leaves torch's result open."""

from __future__ import annotations

import numpy as np

from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.ir import Node, in_order, sizes
from ferrule._native.ir.evaluate import evaluate
from ferrule._native.passes import axes

_MOST_NUMBERED = 1 << 20


def may_overlap(target: Tensor, source: Tensor, is_elementwise: bool) -> bool:
    """Whether an operation that writes the one may read what it has written through the other."""
    if target.memory is not source.memory:
        return False
    whole = target.memory.read()
    blank = whole.graph.input("", whole.dtype, whole.shape)
    one, other = target.place(blank), source.place(blank)
    if one is other:
        return not is_elementwise
    if any(_are_apart(a, b) for a in _regions(one) for b in _regions(other)):
        return False
    return not _share_no_element(one, other, blank)


def _share_no_element(one: Node, other: Node, blank: Node) -> bool:
    """By numbering the elements of one row, if both views leave the rows as they are."""
    nodes = in_order([one, other])
    symbols = {symbol: 1 for size in blank.shape for symbol in sizes.symbols_in(size)}
    if any(not {one, other} <= axes.places_of(nodes, symbol).keys() for symbol in symbols):
        return False
    mentioned = [
        size for node in nodes for size in (*node.shape, *node.attributes.get("starts", ()))
    ]
    if not all(blank.graph.conditions.symbols_of(size) <= symbols.keys() for size in mentioned):
        return False
    if not all(isinstance(n, int) or n in map(sizes.of_factor, symbols) for n in blank.shape):
        return False
    shape = [sizes.value_of(size, symbols) for size in blank.shape]
    if blank.dtype == "bool" or np.prod(shape) > _MOST_NUMBERED:
        return False
    values = {blank: np.arange(np.prod(shape), dtype=blank.dtype).reshape(shape)}
    evaluate([one, other], values, symbols)
    return not np.isin(values[one], values[other]).any()


def _regions(view: Node) -> list[Node]:
    """The slices that it has been made through."""
    found = []
    while view.inputs:
        found += [view] if view.op == "slice" else []
        view = view.inputs[0]
    return found


def _are_apart(one: Node, other: Node) -> bool:
    if one.inputs[0] is not other.inputs[0] or one.inputs[0].op in ("expand", "gather"):
        return False
    conditions, gaps = one.graph.conditions, []
    for axis in range(one.rank):
        (a, step, count), (b, other_step, other_count) = (
            (x["starts"][axis], x["steps"][axis], x.shape[axis]) for x in (one, other)
        )
        if step == other_step and isinstance(a - b, int) and (a - b) % step != 0:
            return True
        gaps += [b - a - (count - 1) * step, a - b - (other_count - 1) * other_step]
    if any(conditions.is_at_least(gap, 1) for gap in gaps):
        return True
    return any(conditions.hint(gap) >= 1 and conditions.decide_at_least(gap, 1) for gap in gaps)
