"""The `scan` primitive: a loop along the first axis of some sequences.

One that `stops` is an *open loop*. It has no sequences and emits nothing, and it takes turns only
while its first carried value, a scalar, is true.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Iterable, Sequence, Tuple

from ferrule._native.ir import primitives
from ferrule._native.ir.node import Node, in_order
from ferrule._native.ir.sizes import Shape, Size

#: Takes the carried values and this turn's items. Gives the next carried values and what to emit.
Turn = Callable[[Sequence[Node], Sequence[Node]], Tuple[Sequence[Node], Sequence[Node]]]

#: An open loop that would take more turns fails the call. Trials get fewer, so that a load ends.
MOST_TURNS, MOST_TURNS_IN_A_TRIAL = 1_000_000, 1000
ENDLESS = f"a loop has not ended after {MOST_TURNS:,} turns. Check the inputs and its tolerance."


@dataclass(eq=False)
class Body:
    """A scan's inputs are its first carried values, its sequences and then `captured`.
    Its parts are the last carried values and then the emitted sequences."""

    #: The parameters.
    carried: list[Node]
    items: list[Node]
    #: The results of a turn.
    following: list[Node]
    emitted: list[Node]
    #: The nodes that depend on the parameters, in order, and those from outside that they use.
    nodes: list[Node]
    captured: list[Node]

    @property
    def parameters(self) -> list[Node]:
        """What stands for each of the scan's inputs."""
        return [*self.carried, *self.items, *self.captured]

    def parts(self, turns: Size) -> list[tuple[str, Shape]]:
        """The dtype and shape of each of the scan's parts."""
        stacks = [(x.dtype, (turns, *x.shape)) for x in self.emitted]
        return [(x.dtype, x.shape) for x in self.carried] + stacks

    def __repr__(self) -> str:
        return f"<{len(self.nodes)} nodes>"


def scan(
    turn: Turn, first: Sequence[Node], sequences: Sequence[Node], reverse: bool = False
) -> tuple[list[Node], list[Node]]:
    """The last carried values, and what was emitted, stacked in the order of the sequences."""
    graph, turns = sequences[0].graph, sequences[0].shape[0]
    for sequence in sequences:
        graph.conditions.require_equal(sequence.shape[0], turns)
    return _scan(turn, first, sequences, turns, reverse=reverse, stops=False)


def loop(
    turn: Callable[[Sequence[Node]], Sequence[Node]], first: Sequence[Node], most: Size
) -> list[Node]:
    """The carried values of an open loop, when the first is false or after the most turns."""
    assert (first[0].dtype, first[0].shape) == ("bool", ())
    return _scan(lambda x, _: (turn(x), []), first, [], most, reverse=False, stops=True)[0]


def all_of(truths: Node) -> Node:
    """As a scalar, which an open loop can carry."""
    return primitives.reshape(primitives.reduce("min", truths, range(truths.rank)), ())


def has_open_loops(nodes: Iterable[Node]) -> bool:
    return any(x["stops"] or has_open_loops(x["body"].nodes) for x in nodes if x.op == "scan")


def _scan(
    turn: Turn, first: Sequence[Node], sequences: Sequence[Node], turns: Size, **how: bool
) -> tuple[list[Node], list[Node]]:
    graph = [*first, *sequences][0].graph
    turns = graph.conditions.resolve(turns)
    carried = [graph.parameter(x.dtype, x.shape) for x in first]
    items = [graph.parameter(x.dtype, x.shape[1:]) for x in sequences]
    following, emitted = map(list, turn(carried, items))
    assert [x.dtype for x in following] == [x.dtype for x in carried]
    following = [primitives.expand(new, old.shape) for new, old in zip(following, carried)]

    inside, nodes = {*carried, *items}, []
    for node in in_order(following + emitted):
        if any(each in inside for each in node.inputs):
            inside.add(node)
            nodes.append(node)
    used = [*(each for node in nodes for each in node.inputs), *following, *emitted]
    captured = [node for node in dict.fromkeys(used) if node not in inside]
    body = Body(carried, items, following, emitted, nodes, captured)
    inputs = [*first, *sequences, *captured]
    whole = graph.node("scan", inputs, "", (), body=body, turns=turns, **how)
    parts = [primitives.part(whole, index, *kind) for index, kind in enumerate(body.parts(turns))]
    return parts[: len(carried)], parts[len(carried) :]
