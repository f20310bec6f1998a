"""Forward mode: one rule for each primitive, built from the same primitives."""

from __future__ import annotations

from functools import reduce
from typing import Any, Callable, Sequence

from ferrule._native.ir import Node, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake, split_inputs
from ferrule._native.passes import partials
from ferrule._native.passes.adjoints import plus
from ferrule._native.passes.linear_scans import linear_scan, stand_in, varying_inside
from ferrule._native.passes.regions import zeros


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
        if any(changes) and (node.is_real or node.op == "scan"):
            node.graph.origin = node.origin
            tangent = _RULES[node.op](node, changes)
            if tangent is not None and node.op != "scan":
                tangent = plus(given.get(node), p.expand(tangent, node.shape))
            found[node] = tangent or given.get(node)
    return found


def _linear(node: Node, changes: Sequence[Node | None]) -> Node:
    return remake(node, [change or zeros(each) for each, change in zip(node.inputs, changes)])


def _linear_in_first(node: Node, changes: Sequence[Node | None]) -> Node:
    return remake(node, [changes[0], *node.inputs[1:]])


def _map(node: Node, changes: Sequence[Node | None]) -> Node | None:
    if node["function"] == "where":
        return p.apply("where", node.inputs[0], changes[1] or 0, changes[2] or 0)
    terms = [change and partials.through_map(node, at, change) for at, change in enumerate(changes)]
    return reduce(plus, terms)


def _contract(node: Node, changes: Sequence[Node | None]) -> Node | None:
    (a, b), (by_a, by_b), axes = node.inputs, changes, node["axes"]
    return plus(by_a and p.contract(by_a, b, axes), by_b and p.contract(a, by_b, axes))


def _combination(node: Node, changes: Sequence[Node]) -> Node:
    return partials.combined(node, partials.through_combination(node, changes[0]))


def _scan(node: Node, changes: Sequence[Node | None]) -> list[Node | None]:
    body = node["body"]
    active = varying_inside(node, [change is not None for change in changes])
    of_first, of_sequences, of_captured = split_inputs(body, changes)
    carried = {each: stand_in(each) for each in body.carried if each in active}
    items = {each: stand_in(each) for each in body.items if each in active}
    captured = {each: change for each, change in zip(body.captured, of_captured) if change}
    found = _push_forward(body.nodes, {**carried, **items, **captured})

    moving = [index for index, each in enumerate(body.carried) if each in carried]
    emitted = [index for index, each in enumerate(body.emitted) if found.get(each)]
    last, stacks = linear_scan(
        node,
        {carried[body.carried[i]]: of_first[i] or zeros(body.carried[i]) for i in moving},
        {items[each]: change for each, change in zip(body.items, of_sequences) if change},
        [found.get(body.following[i]) or zeros(body.carried[i]) for i in moving],
        [found[body.emitted[i]] for i in emitted],
        node["reverse"],
    )
    parts = dict(zip([*moving, *(len(body.carried) + i for i in emitted)], last + stacks))
    return [parts.get(index) for index in range(len(body.carried) + len(body.emitted))]


#: Each takes a node and the tangents of its inputs, of which at least one is not None.
_RULES: dict[str, Callable[[Node, Any], Any]] = {
    **dict.fromkeys(("cast", "reshape", "permute", "expand", "slice", "update", "concat"), _linear),
    "variable": lambda node, changes: changes[0],
    "detach": lambda node, changes: None,
    "map": _map,
    "reduce": _combination,
    "scatter": _combination,
    "gather": _linear_in_first,
    "conv": _linear_in_first,
    "contract": _contract,
    "scan": _scan,
    "part": lambda node, changes: changes[0][node["index"]],
}
