"""Finds what only one side of a branch needs, so that a call which takes the other can skip it.

A branch is a `where` on one truth value. Steps that are costly or may fail are skipped. The others
run on whatever those leave in memory, and the `where` then drops their results.
"""

from __future__ import annotations

from itertools import takewhile
from typing import Mapping, NamedTuple, Sequence, Tuple

from ferrule._native.ir import Node, families

#: The nodes that have such a step, and the kinds of those steps.
SKIPPED_OPS = families.PRODUCTS | families.INDEXED | families.COMPOUNDS | {"argsort", "forest"}
SKIPPED_STEPS = ("contract", "conv", "gather", "scatter", "scan", "rows", "sort", "forest")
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


def sides_of(
    nodes: Sequence[Node], users: Mapping[Node, Sequence[Node | None]]
) -> dict[Node, Sides]:
    """What must all be taken for each of the nodes, which are in order, to have any effect."""
    found: dict[Node, Sides] = {}
    for node in reversed(nodes):
        uses = [(*found[user], *_side_of_use(user, node)) if user else () for user in users[node]]
        shared = (sides[0] for sides in takewhile(lambda x: len(set(x)) == 1, zip(*uses)))
        found[node] = tuple(dict.fromkeys(shared))[:_MOST_NESTED]
    return found
