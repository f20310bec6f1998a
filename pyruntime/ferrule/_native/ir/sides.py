"""Finds what only one side of a branch needs, so that a call which takes the other can skip it.

A branch is a `where` on one truth value.
"""

from __future__ import annotations

from itertools import takewhile
from typing import Iterable, NamedTuple, Sequence, Tuple

from ferrule._native.ir.node import Node

#: Branches within this many others go by those alone, since steps may nest only so deep.
_MOST_NESTED = 3


class Side(NamedTuple):
    condition: Node
    truth: bool


#: From the outermost branch on.
Sides = Tuple[Side, ...]


def _side_of_use(user: Node, node: Node) -> Sides:
    if user.attributes.get("function") != "where" or user.inputs.count(node) > 1:
        return ()
    condition = user.inputs[0]
    while condition.op in ("expand", "reshape"):
        condition = condition.inputs[0]
    if node is user.inputs[0] or condition.count != 1 or condition.is_constant:
        return ()
    return (Side(condition, node is user.inputs[1]),)


def sides_of(nodes: Sequence[Node], roots: Iterable[Node]) -> dict[Node, Sides]:
    """What must all be taken for each of the nodes, which are in order, to have any effect."""
    found: dict[Node, Sides] = dict.fromkeys(roots, ())
    for user in reversed(nodes):
        for node in user.inputs:
            use = tuple(dict.fromkeys((*found[user], *_side_of_use(user, node))))[:_MOST_NESTED]
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(found.get(node, use), use))
            found[node] = tuple(side for side, _ in shared)
    return found
