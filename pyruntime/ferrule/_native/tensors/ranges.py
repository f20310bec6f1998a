"""Finds indices that cannot be out of range, so that a call may write its results in place."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ferrule._native.ir import Node, families
from ferrule._native.ir.conditions import Conditions
from ferrule._native.ir.sizes import Size

#: How many nodes back from an index the search goes.
_DEPTH = 8


class _Ends(NamedTuple):
    """No element lies beyond them. None stands for an end that is not known."""

    least: Size | None = None
    most: Size | None = None


def is_within(index: Node, extent: Size) -> bool:
    (least, most), is_at_least = _ends(index, _DEPTH), index.graph.conditions.is_at_least
    if least is None or most is None:
        return False
    return is_at_least(least, 0) and is_at_least(extent, most + 1)


def highest(index: Node) -> Size | None:
    return _ends(index, _DEPTH).most


def _ends(node: Node, depth: int) -> _Ends:
    conditions = node.graph.conditions
    if node.dtype == "bool":
        return _Ends(0, 1)
    if node.dtype != "int64" or depth == 0:
        return _Ends()
    if node.op in ("iota", "argsort"):
        return _Ends(0, node.shape[node.attributes.get("axis", 0)] - 1)
    if node.op == "size":
        return _Ends(node["size"], node["size"])
    if node.op == "constant":
        values = node.graph.value(node)
        return _Ends(int(values.min()), int(values.max())) if values.size else _Ends()
    if node.op in families.VIEWS or node.op in ("gather", "cast"):
        return _ends(node.inputs[0], depth)
    if node.op == "reduce" and node["how"] in ("max", "min"):
        has_any = all(conditions.is_at_least(node.inputs[0].shape[i], 1) for i in node["axes"])
        return _ends(node.inputs[0], depth - 1) if has_any else _Ends()
    if node.op in families.JOINS:
        return _around(conditions, (_ends(each, depth - 1) for each in node.inputs))
    if node.attributes.get("function") == "where":
        return _around(conditions, (_ends(each, depth - 1) for each in node.inputs[1:]))
    if node.op == "map" and len(node.inputs) == 2:
        return _of_pair(conditions, node["function"], *(_ends(x, depth - 1) for x in node.inputs))
    return _Ends()


def _around(conditions: Conditions, parts: Iterable[_Ends]) -> _Ends:
    (least, most), *others = parts
    for other in others:
        least = (
            None if least is None or other.least is None else conditions.smaller(least, other.least)
        )
        most = None if most is None or other.most is None else conditions.larger(most, other.most)
    return _Ends(least, most)


def _of_pair(conditions: Conditions, function: str, a: _Ends, b: _Ends) -> _Ends:
    """A clamp is taken to have its bound second."""
    around = _around(conditions, (a, b))
    if function in ("maximum", "at_least"):
        return _Ends(a.least if b.least is None else b.least, around.most)
    if function in ("minimum", "at_most"):
        return _Ends(around.least, a.most if b.most is None else b.most)
    if a.least is None or a.most is None or b.least is None or b.most is None:
        return _Ends()
    if function == "add":
        return _Ends(a.least + b.least, a.most + b.most)
    is_by_positive_number = b.least == b.most and isinstance(b.least, int) and b.least > 0
    if function == "mul" and is_by_positive_number:
        return _Ends(a.least * b.least, a.most * b.least)
    if function == "floor_divide" and is_by_positive_number:
        return _Ends(a.least // b.least, a.most // b.least)
    return _Ends()
