"""Takes an extreme directly, where only its derivative needed the place at which it lies."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.builders.reductions import place_of_extreme
from ferrule._native.ir import Node, Program, in_order
from ferrule._native.ir import primitives as p


def _how(node: Node) -> str | None:
    if node.op != "gather" or node.inputs[1].op != "reduce":
        return None
    x, place = node.inputs
    found = (how for how in ("max", "min") if place is place_of_extreme(how, x, node["axis"]))
    return next(found, None)


def without_places(program: Program) -> Program:
    extremes = {node: how for node in in_order(program.roots) if (how := _how(node))}

    def rule(node: Node, inputs: Sequence[Any]) -> Node | None:
        return p.reduce(extremes[node], inputs[0], [node["axis"]]) if node in extremes else None

    return program.rewritten(rule) if extremes else program
