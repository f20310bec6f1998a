"""Reverse mode: the walk that applies each primitive's `adjoint`."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

from ferrule._native.ir import Node, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.linear_scans import varying
from ferrule._native.passes.adjoints import Adjoint


def vjp(
    results: Sequence[Node], cotangents: Sequence[Node | None], variables: Sequence[Node]
) -> list[Node | None]:
    """The gradient of the sum of `results * cotangents` by each variable, or None where it is zero.
    A cotangent broadcasts to its result. Use `primitives.variable` for what is not a leaf."""
    nodes = in_order(results)
    origin = variables and variables[0].graph.origin
    try:
        reals = [each for each in variables if each.is_real]
        return _pull_back(nodes, varying(nodes, reals), zip(results, cotangents), variables)
    finally:
        if variables:
            variables[0].graph.origin = origin


def _pull_back(
    nodes: Sequence[Node],
    active: set[Node],
    seeds: Iterable[tuple[Node, Node | None]],
    variables: Sequence[Node],
) -> list[Node | None]:
    adjoints = {node: Adjoint(node) for node in active}
    for result, cotangent in seeds:
        if cotangent is not None and result in active:
            adjoints[result].add(p.expand(p.cast(cotangent, result.dtype), result.shape))
    of_parts: dict[Node, dict[int, Node]] = {}
    for node in reversed([node for node in nodes if node in active and node.inputs]):
        node.graph.origin = node.origin
        wanted = [each in active for each in node.inputs]
        rule: Any = node.primitive.adjoint
        shares: Iterable[Any] = ()
        if node in of_parts:
            shares = rule(node, of_parts[node], wanted, _pull_back)
        elif (adjoint := adjoints[node].total()) is None or not any(wanted):
            continue
        elif node.op == "part":
            of_parts.setdefault(node.inputs[0], {})[node["index"]] = adjoint
        else:
            shares = (rule(node, adjoint, at) if want else None for at, want in enumerate(wanted))
        for source, share in zip(node.inputs, shares):
            if share is not None and source in active:
                adjoints[source].add(*share if isinstance(share, tuple) else [share])
    return [adjoints[each].total() if each in active else None for each in variables]
