"""Builds nodes anew from other inputs. Every pass from graph to graph goes through here."""

from __future__ import annotations

from typing import Any, Callable, Dict, Iterable, Optional, Sequence

from ferrule._native.ir import primitives as p
from ferrule._native.ir.node import Node, in_order
from ferrule._native.ir.scans import Body, scan

#: Takes an old node and its new inputs. Gives its replacement, or None to build it as it was.
Rule = Callable[[Node, Sequence[Any]], Optional[Any]]

#: From old nodes to new ones. A scan stands for the list of its parts.
Replacements = Dict[Node, Any]

_BUILDERS: dict[str, Callable[..., Node]] = {
    "size": lambda node: node.graph.size(node["size"]),
    "iota": lambda node: node.graph.iota(node.shape[0]),
    "detach": lambda node, x: p.detach(x),
    "cast": lambda node, x: p.cast(x, node.dtype),
    "reshape": lambda node, x: p.reshape(x, node.shape),
    "permute": lambda node, x: p.permute(x, node["axes"]),
    "expand": lambda node, x: p.expand(x, node.shape),
    "slice": lambda node, x: p.take_region(x, node["starts"], node.shape, node["steps"]),
    "update": lambda node, base, part: p.update(base, part, **node.attributes),
    "concat": lambda node, *parts: p.concat(parts, node["axis"]),
    "map": lambda node, *operands: p.apply(node["function"], *operands),
    "reduce": lambda node, x: p.reduce(node["how"], x, node["axes"]),
    "contract": lambda node, a, b: p.contract(a, b, node["axes"]),
    "conv": lambda node, x, weight: p.conv(x, weight, **node.attributes),
    "gather": lambda node, x, index: p.gather(x, index, node["axis"]),
    "scatter": lambda node, x, index: p.scatter(
        node["how"], x, index, node["axis"], node.shape[node["axis"]]
    ),
    "argsort": lambda node, x: p.argsort(x, **node.attributes),
}


def remake(node: Node, inputs: Sequence[Any], rule: Rule | None = None) -> Any:
    """The node's operation on other inputs. `rule` applies within a scan's body."""
    if node.op == "scan":
        return _remake_scan(node, inputs, rule)
    if node.op == "part" and isinstance(inputs[0], list):
        return inputs[0][node["index"]]
    if node.op in _BUILDERS:
        return _BUILDERS[node.op](node, *inputs)
    if not inputs:
        return node
    return node.graph.node(node.op, inputs, node.dtype, node.shape, **node.attributes)


def replay(nodes: Iterable[Node], new: Replacements, rule: Rule | None = None) -> Replacements:
    """Add to `new` those of the nodes, which are in order, that it lacks."""
    for node in nodes:
        if node not in new:
            inputs = [new[each] for each in node.inputs]
            node.graph.origin = node.origin
            replacement = rule(node, inputs) if rule else None
            new[node] = remake(node, inputs, rule) if replacement is None else replacement
    return new


def rewrite(roots: Sequence[Node], rule: Rule | None = None) -> list[Node]:
    """The roots built anew, which also brings their sizes up to date."""
    new = replay(in_order(roots), {}, rule)
    return [new[root] for root in roots]


def run_body(
    body: Body,
    carried: Sequence[Node],
    items: Sequence[Node],
    captured: Sequence[Node],
    rule: Rule | None = None,
) -> tuple[list[Node], list[Node]]:
    """One turn on these values: the next carried values, and what is emitted."""
    given = dict(zip([*body.carried, *body.items, *body.captured], [*carried, *items, *captured]))
    new = replay(body.nodes, given, rule)
    return [new[node] for node in body.following], [new[node] for node in body.emitted]


def split_inputs(body: Body, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """A scan's inputs as its first carried values, its sequences and what it captures."""
    middle, end = len(body.carried), len(body.carried) + len(body.items)
    return list(inputs[:middle]), list(inputs[middle:end]), list(inputs[end:])


def _remake_scan(node: Node, inputs: Sequence[Node], rule: Rule | None) -> list[Node]:
    first, sequences, captured = split_inputs(node["body"], inputs)
    last, emitted = scan(
        lambda carried, items: run_body(node["body"], carried, items, captured, rule),
        first,
        sequences,
        node["reverse"],
    )
    return last + emitted
