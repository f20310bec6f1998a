"""Either sign of an eigenvector or of a singular pair is right, and rounding may decide between
them. So the plan that is checked turns its vectors as the graph and the reference do."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.ir import Node, Program
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.matrices import factor

#: Each of these results, with that by which it is turned.
_LEADERS = {
    "eigenvectors": "eigenvectors",
    "left": "right",
    "right": "right",
    "complement": "complement",
}


def _signs_of(columns: Node) -> Node:
    """As `factors.signs_of`."""
    places = p.cast(columns.graph.iota(columns.shape[-2]) + 1, "float64")
    bearing = p.reshape(p.apply("exp", p.apply("sin", places)), (places.count, 1))
    along = p.reduce("sum", p.cast(columns, "float64") * bearing, [columns.rank - 2])
    return 1 - 2 * p.cast(along < 0, columns.dtype)


def oriented(program: Program) -> Program:
    """It is returned itself if it has no such vectors."""
    turned = []

    def rule(old: Node, inputs: Sequence[Any]) -> Node | None:
        if old.op != "factor" or old["name"] not in _LEADERS:
            return None
        turned.append(old)
        leader = factor(inputs[0], old["method"], _LEADERS[old["name"]])
        return factor(inputs[0], **old.attributes) * _signs_of(leader)

    new = program.rewritten(rule) if program.graph.has("factor") else program
    return new if turned else program
