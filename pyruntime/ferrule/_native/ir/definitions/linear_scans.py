"""The derivatives of a scan.

A scan's derivative is a second scan, linear in the changes. It reads the values that it needs from
each turn of the first, which is made to emit them. `simplify` merges that one with the original.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Iterable, Mapping, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import repeated, swapped
from ferrule._native.ir.node import Node, in_order
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.rewrite import replay, run_body, split_inputs
from ferrule._native.ir.scans import scan
from ferrule._native.ir.sizes import Size


def varying(nodes: Iterable[Node], variables: Iterable[Node]) -> set[Node]:
    """The variables, and those of the nodes, which are in order, that a change of them reaches."""
    found = set(variables)
    for node in nodes:
        if node.op == "part" and node.inputs[0] in found:
            whole = node.inputs[0]
            inside = _varying_inside(whole, [each in found for each in whole.inputs])
            body = whole["body"]
            is_reached = [*body.carried, *body.emitted][node["index"]] in inside
        else:
            is_reached = node.op != "detach" and not found.isdisjoint(node.inputs)
        if is_reached and (node.is_real or node.primitive.family == "compound"):
            found.add(node)
    return found


def _varying_inside(node: Node, inputs_vary: Sequence[bool]) -> set[Node]:
    """What varies in a scan's body in any turn."""
    body = node["body"]
    variables = {each for each, varies in zip(body.parameters, inputs_vary) if varies}
    while True:
        found = varying(body.nodes, variables)
        carried = {old for old, new in zip(body.carried, body.following) if new in found}
        if carried <= variables:
            return found
        variables |= carried


def stand_in(x: Node) -> Node:
    """For a change of `x`, in the one turn that `_linear_scan` repeats."""
    return x.graph.parameter(x.dtype, x.shape)


def _linear_scan(
    node: Node,
    first: Mapping[Node, Node],
    sequences: Mapping[Node, Node],
    following: Sequence[Node],
    emitted: Sequence[Node],
    reverse: bool,
) -> tuple[list[Node], list[Node]]:
    """Repeat a turn that is written in stand-ins, and in the nodes of the body of the scan `node`.
    `first` and `sequences` give the stand-ins their values."""
    if node["stops"]:
        raise NotLowerable("it differentiates itself through a loop that values end")
    body, ends = node["body"], [*following, *emitted]
    own_first, own_sequences, captured = split_inputs(body, node.inputs)
    forward = {*body.carried, *body.items, *body.nodes}

    def is_kept(each: Node) -> bool:
        is_view = each.primitive.family in ("rearrangement", "window")
        is_free = is_view and (each.op != "slice" or each.inputs[0] in body.items)
        return each in forward and not is_free

    inside, nodes = {*first, *sequences, *filter(is_kept, forward)}, []
    for each in in_order(ends, stops=inside.__contains__):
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


def tangent(
    node: Node, changes: Sequence[Node | None], push_forward: Callable[..., Any]
) -> list[Node | None]:
    body = node["body"]
    active = _varying_inside(node, [change is not None for change in changes])
    of_first, of_sequences, of_captured = split_inputs(body, changes)
    carried = {each: stand_in(each) for each in body.carried if each in active}
    items = {each: stand_in(each) for each in body.items if each in active}
    captured = {each: change for each, change in zip(body.captured, of_captured) if change}
    found = push_forward(body.nodes, {**carried, **items, **captured})

    moving = [index for index, each in enumerate(body.carried) if each in carried]
    emitted = [index for index, each in enumerate(body.emitted) if found.get(each)]
    last, stacks = _linear_scan(
        node,
        {carried[body.carried[i]]: of_first[i] or zeros(body.carried[i]) for i in moving},
        {items[each]: change for each, change in zip(body.items, of_sequences) if change},
        [found.get(body.following[i]) or zeros(body.carried[i]) for i in moving],
        [found[body.emitted[i]] for i in emitted],
        node["reverse"],
    )
    parts = dict(zip([*moving, *(len(body.carried) + i for i in emitted)], last + stacks))
    return [parts.get(index) for index in range(len(body.carried) + len(body.emitted))]


def adjoint(
    node: Node, of_parts: dict[int, Node], wanted: Sequence[bool], pull_back: Callable[..., Any]
) -> list[Node | None]:
    """A scan in the other direction. It carries the adjoints of the carried values, and the sums
    of those of what the body captures."""
    body = node["body"]
    active = _varying_inside(node, wanted)
    ends, count = [*body.following, *body.emitted], len(body.carried)
    seeds = {index: stand_in(ends[index]) for index in of_parts}
    while True:
        given = [(ends[index], seed) for index, seed in seeds.items()]
        shares = pull_back(body.nodes, active, given, body.parameters)
        reached = [index for index in range(count) if shares[index] and index not in seeds]
        if not reached:
            break
        seeds.update((index, stand_in(ends[index])) for index in reached)

    carried = [index for index in seeds if index < count]
    first = {seeds[index]: of_parts.get(index) or zeros(seeds[index]) for index in carried}
    following = [shares[index] or zeros(seeds[index]) for index in carried]
    emitted = {}
    for index, share in enumerate(shares[count:], count):
        if share and index < count + len(body.items):
            emitted[index] = share
        elif share:
            so_far = stand_in(share)
            first[so_far] = zeros(share)
            following.append(so_far + share)
            carried.append(index)
    sequences = {seed: of_parts[index] for index, seed in seeds.items() if index >= count}
    last, stacks = _linear_scan(
        node, first, sequences, following, list(emitted.values()), not node["reverse"]
    )
    found = dict(zip([*carried, *emitted], last + stacks))
    return [found.get(index) for index in range(len(node.inputs))]


def stacked(
    node: Node,
    stacks: Sequence[Node | None],
    inputs: Sequence[Node],
    count: Size,
    stack_all: Callable[..., Any],
) -> list[tuple[bool, Node]]:
    body = node["body"]
    varies = _varying_inside(node, [stack is not None for stack in stacks])
    values = [
        (stack or repeated(x, count)) if parameter in varies else x
        for parameter, stack, x in zip(body.parameters, stacks, inputs)
    ]
    first, sequences, captured = split_inputs(body, values)
    sequences = [swapped(x) if item in varies else x for item, x in zip(body.items, sequences)]

    def turn(carried: Sequence[Node], items: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        given = dict(zip(body.parameters, [*carried, *items, *captured]))
        plain = {old: new for old, new in given.items() if old not in varies}
        found = stack_all(body.nodes, {k: v for k, v in given.items() if k in varies}, plain, count)

        def value(old: Node, is_stacked: bool) -> Node:
            own = plain.get(old, old)
            return (found.get(old) or repeated(own, count)) if is_stacked else own

        following = [value(new, old in varies) for old, new in zip(body.carried, body.following)]
        return following, [value(each, each in varies) for each in body.emitted]

    last, emitted = scan(turn, first, sequences, node["reverse"])
    emitted = [swapped(x) if each in varies else x for each, x in zip(body.emitted, emitted)]
    return [(each in varies, x) for each, x in zip([*body.carried, *body.emitted], last + emitted)]
