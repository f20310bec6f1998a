"""float16 and bfloat16, which the graph holds as float32 values that have been rounded."""

from __future__ import annotations

from typing import Collection

from ferrule._native.ir import Node, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import ROUNDINGS

HALVES = ("float16", "bfloat16")
LARGEST = {"float16": (2 - 2.0**-10) * 2.0**15, "bfloat16": (2 - 2.0**-7) * 2.0**127}

_CHOICES = ("where", "neg", "abs", "relu", "maximum", "minimum", "at_least", "at_most")


def rounded(x: Node, dtype: str, exact: Collection[Node] = ()) -> Node:
    """The nearest values of that kind. Those of the `exact` nodes are of it already."""
    x, function = p.cast(x, "float32"), f"to_{dtype}"
    if x.op == "constant":
        return x.graph.constant(ROUNDINGS[function](x.graph.value(x)), "float32")

    def is_exact(node: Node) -> bool:
        return node in exact or not node.is_real or node.attributes.get("function") == function

    made = in_order([x], stops=lambda node: is_exact(node) or not _only_chooses(node))
    sources = {each for node in made for each in node.inputs}.union([x]).difference(made)
    return x if all(map(is_exact, sources)) else p.apply(function, x)


def _only_chooses(node: Node) -> bool:
    """Whether each of its values is one of an operand's, but for its sign, or 0."""
    is_extreme = node.op == "reduce" and node["how"] in ("max", "min")
    moves = node.op in families.MOVES or node.op == "gather"
    return moves or is_extreme or node.attributes.get("function") in _CHOICES
