"""Builds nodes anew from other inputs. Every pass from graph to graph goes through here."""

from __future__ import annotations

from typing import Any, Callable, Dict, Iterable, Optional, Sequence

from ferrule._native.ir.node import Node, in_order
from ferrule._native.ir.scans import Body

#: Takes an old node and its new inputs. Gives its replacement, or None to build it as it was.
Rule = Callable[[Node, Sequence[Any]], Optional[Any]]

#: From old nodes to new ones. A scan stands for the list of its parts.
Replacements = Dict[Node, Any]


def remake(node: Node, inputs: Sequence[Any], rule: Rule | None = None) -> Any:
    """The node's operation on other inputs. `rule` applies within a scan's body."""
    if node.primitive.family == "compound":
        return node.primitive.build(node, inputs, rule)
    return node.primitive.build(node, *inputs)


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
    given = dict(zip(body.parameters, [*carried, *items, *captured]))
    new = replay(body.nodes, given, rule)
    return [new[node] for node in body.following], [new[node] for node in body.emitted]


def split_inputs(body: Body, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """A scan's inputs as its first carried values, its sequences and what it captures."""
    middle, end = len(body.carried), len(body.carried) + len(body.items)
    return list(inputs[:middle]), list(inputs[middle:end]), list(inputs[end:])
