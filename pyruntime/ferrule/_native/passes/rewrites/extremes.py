"""Takes an extreme directly, where only its derivative needed the place at which it lies."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.builders.reductions import order_from_extreme
from ferrule._native.ir import Node, Program, in_order
from ferrule._native.ir import primitives as p


def _how(node: Node) -> str | None:
    if node.op != "gather" or node.inputs[1].op != "slice":
        return None
    (x, place), axis = node.inputs, node["axis"]
    (order,) = place.inputs
    is_first = set(place["starts"]) == {0} and place.shape == p.replaced(x.shape, axis, 1)
    if order.op != "argsort" or not is_first:
        return None
    found = (how for how in ("max", "min") if order is order_from_extreme(how, x, axis))
    return next(found, None)


def without_places(program: Program) -> Program:
    extremes = {node: how for node in in_order(program.roots) if (how := _how(node))}

    def rule(node: Node, inputs: Sequence[Any]) -> Node | None:
        return p.reduce(extremes[node], inputs[0], [node["axis"]]) if node in extremes else None

    return program.rewritten(rule) if extremes else program
