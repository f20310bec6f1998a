"""What the derivatives of a scan share.

A scan's derivative is a second scan, linear in the changes. It reads the values that it needs from
each turn of the first, which is made to emit them. `simplify` merges that one with the original.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Mapping, Sequence

from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import replay, run_body, split_inputs
from ferrule._native.ir.scans import Body, scan

_FREE_VIEWS = ("reshape", "permute", "expand")


def parameters_of(body: Body) -> list[Node]:
    """What stands in the body for each of the scan's inputs."""
    return [*body.carried, *body.items, *body.captured]


def varying(nodes: Iterable[Node], variables: Iterable[Node]) -> set[Node]:
    """The variables, and those of the nodes, which are in order, that a change of them reaches."""
    found = set(variables)
    for node in nodes:
        if node.op == "part" and node.inputs[0] in found:
            whole = node.inputs[0]
            inside = varying_inside(whole, [each in found for each in whole.inputs])
            body = whole["body"]
            is_reached = [*body.carried, *body.emitted][node["index"]] in inside
        else:
            is_reached = node.op != "detach" and not found.isdisjoint(node.inputs)
        if is_reached and (node.is_real or node.op == "scan"):
            found.add(node)
    return found


def varying_inside(node: Node, inputs_vary: Sequence[bool]) -> set[Node]:
    """What varies in a scan's body in any turn."""
    body = node["body"]
    variables = {each for each, varies in zip(parameters_of(body), inputs_vary) if varies}
    while True:
        found = varying(body.nodes, variables)
        carried = {old for old, new in zip(body.carried, body.following) if new in found}
        if carried <= variables:
            return found
        variables |= carried


def stand_in(x: Node) -> Node:
    """For a change of `x`, in the one turn that `linear_scan` repeats."""
    return x.graph.parameter(x.dtype, x.shape)


def linear_scan(
    node: Node,
    first: Mapping[Node, Node],
    sequences: Mapping[Node, Node],
    following: Sequence[Node],
    emitted: Sequence[Node],
    reverse: bool,
) -> tuple[list[Node], list[Node]]:
    """Repeat a turn that is written in stand-ins, and in the nodes of the body of the scan `node`.
    `first` and `sequences` give the stand-ins their values."""
    body, ends = node["body"], [*following, *emitted]
    own_first, own_sequences, captured = split_inputs(body, node.inputs)
    forward = {*body.carried, *body.items, *body.nodes}

    def is_kept(each: Node) -> bool:
        is_view = each.op in _FREE_VIEWS or (each.op == "slice" and each.inputs[0] in body.items)
        return each in forward and not is_view

    inside, nodes = {*first, *sequences, *filter(is_kept, forward)}, []
    for each in _above(ends, inside):
        if not inside.isdisjoint(each.inputs):
            inside.add(each)
            nodes.append(each)
    used = dict.fromkeys([*(source for each in nodes for source in each.inputs), *ends])
    read = {**sequences, **dict(zip(body.items, own_sequences))}
    kept = [each for each in used if is_kept(each) and each not in read]
    if kept:
        keeping = replace(body, emitted=kept)
        _, stacks = scan(
            lambda carried, items: run_body(keeping, carried, items, captured),
            own_first,
            own_sequences,
            node["reverse"],
        )
        read.update(zip(kept, stacks))
    read = {each: values for each, values in read.items() if each in used}

    def turn(carried: Sequence[Node], items: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        given = {each: each for each in used if each not in inside}
        new = replay(nodes, {**given, **dict(zip(first, carried)), **dict(zip(read, items))})
        return [new[each] for each in following], [new[each] for each in emitted]

    starts = [p.expand(value, each.shape) for each, value in first.items()]
    return scan(turn, starts, list(read.values()) or [node.graph.iota(node["turns"])], reverse)


def _above(roots: Sequence[Node], leaves: set[Node]) -> list[Node]:
    """What the roots need, in order, down to the leaves and without them."""
    found, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in found and node not in leaves:
            found.add(node)
            pending += node.inputs
    return sorted(found, key=lambda node: node.number)
