"""Repeats a computation for many values of some leaves at once, on a new first axis."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from ferrule._native.ir import Node, Size, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import repeated
from ferrule._native.ir.rewrite import remake


def stacked(results: Sequence[Node], leaves: Mapping[Node, Node]) -> list[Node]:
    """The results for each of the values that `leaves` stacks. The leaves must reach only reals,
    as the changes of a derivative do."""
    count = next(iter(leaves.values())).shape[0]
    found = _stack(in_order(results), dict(leaves), {}, count)
    return [found.get(each) or repeated(each, count) for each in results]


def _stack(
    nodes: Sequence[Node], stacks: dict[Node, Any], plain: dict[Node, Any], count: Size
) -> dict[Node, Any]:
    """Adds to `stacks`. `plain` has the replacements of nodes that are alike in all directions."""
    for node in nodes:
        node.graph.origin = node.origin
        inputs = [plain.get(each, each) for each in node.inputs]
        rule: Any = node.primitive.stacked
        if not any(each in stacks for each in node.inputs):
            if any(each in plain for each in node.inputs):
                plain[node] = remake(node, inputs)
        elif node.op in families.COMPOUNDS:
            stacks[node] = rule(node, list(map(stacks.get, node.inputs)), inputs, count, _stack)
        elif node.op == "part":
            is_stacked, value = stacks[node.inputs[0]][node["index"]]
            (stacks if is_stacked else plain)[node] = value
        else:
            wide = [stacks.get(old) or repeated(x, count) for old, x in zip(node.inputs, inputs)]
            stacks[node] = p.expand(rule(node, *wide), (count, *node.shape))
    return stacks
