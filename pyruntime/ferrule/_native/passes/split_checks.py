"""Finds whether a model's check holds for all rows just if it holds for each part of them.

A bound on every element or on an extreme does. One on a mean or a count does not. The one
difference left is a NaN: it passes `not (x.max() > bound)` for its own part alone.
"""

from __future__ import annotations

from typing import Any, Mapping

from ferrule._native.ir import Node, families, in_order

_OPPOSITE = {"max": "min", "min": "max", "": ""}
_EXTREMES = {"maximum": "max", "minimum": "min"}


def splits(holds: Node, places: Mapping[Node, Any]) -> bool:
    """`places` has the nodes that a part can compute alone, with None for those that all share."""
    extremes: dict[Node, str] = {}
    for node in in_order([holds], stops=places.__contains__):
        extremes[node] = _extreme(node, places, extremes) if node.inputs else ""
    return holds in places or extremes[holds] == "min"


def _extreme(node: Node, places: Mapping[Node, Any], extremes: Mapping[Node, str]) -> str:
    """Which extreme of the values that the parts give is its own: "max", "min" or neither."""
    first = node.inputs[0]
    if node.op == "reduce" and node["how"] in ("max", "min"):
        return node["how"] if first in places or extremes[first] == node["how"] else ""
    keeps_order = node.op == "cast" and (node.is_real or first.dtype == "bool")
    if keeps_order or node.op in families.REARRANGEMENTS | families.MARKS:
        return extremes.get(first, "")
    if node.op != "map":
        return ""
    function, operands = _as_logic(node)
    varying = [each for each in operands if each not in places or places[each] is not None]
    kinds = {extremes.get(each, "") for each in varying}
    if len(kinds) != 1:
        return ""
    (kind,) = kinds
    if function in _EXTREMES:
        return kind if len(varying) == 1 or kind == _EXTREMES[function] else ""
    if function in ("less", "less_equal") and len(varying) == 1:
        return _OPPOSITE[kind] if varying[0] is operands[0] else kind
    return _OPPOSITE[kind] if function == "not" else ""


def _as_logic(node: Node) -> tuple[str, list[Node]]:
    """A map's function and operands, with the ways to write "not", "and" and "or" made plain."""

    def is_always(truth: bool, operand: Node) -> bool:
        is_known = operand.dtype == "bool" and operand.is_constant
        return is_known and bool((node.graph.value(operand) == truth).all())

    function, operands = node["function"], list(node.inputs)
    if function == "equal" and is_always(False, operands[1]):
        return "not", operands[:1]
    if function == "where" and is_always(False, operands[2]):
        return "minimum", operands[:2]
    if function == "where" and is_always(True, operands[1]):
        return "maximum", operands[::2]
    return function, operands
