"""Forward mode: the walk that applies each primitive's `tangent`."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.ir import Node, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import plus


def jvp(
    results: Sequence[Node], variables: Sequence[Node], tangents: Sequence[Node | None]
) -> list[Node | None]:
    """How each result changes as the variables move along the tangents, or None if it does not."""
    given = {
        variable: p.expand(p.cast(tangent, variable.dtype), variable.shape)
        for variable, tangent in zip(variables, tangents)
        if tangent is not None and variable.is_real
    }
    found = _push_forward(in_order(results), given)
    return [found.get(result) for result in results]


def _push_forward(nodes: Sequence[Node], given: dict[Node, Node]) -> dict[Node, Any]:
    """The tangents that are not zero. A scan has a list, with those of its parts."""
    found: dict[Node, Any] = dict(given)
    for node in nodes:
        changes = [found.get(each) for each in node.inputs]
        if not any(changes) or not (node.is_real or node.op in families.COMPOUNDS):
            continue
        node.graph.origin, rule = node.origin, node.primitive.tangent
        assert rule, node
        if node.op in families.COMPOUNDS:
            found[node] = rule(node, changes, _push_forward)
        elif tangent := rule(node, changes):
            found[node] = plus(given.get(node), p.expand(tangent, node.shape))
    return found
