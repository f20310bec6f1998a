"""Merges scans that take the same turns, and drops what no one needs of them."""

from __future__ import annotations

from typing import Any, Hashable, Iterable, Sequence

from ferrule._native.ir import Node, Program, in_order
from ferrule._native.ir.rewrite import Replacements, replay, split_inputs
from ferrule._native.ir.scans import scan
from ferrule._native.passes.rewrites.usage import with_bodies


def tidy_scans(program: Program) -> Program:
    nodes = in_order(program.roots)
    if all(node.op != "scan" for node in nodes):
        return program
    new = _Tidier(nodes).new
    return program.with_roots([new[root] for root in program.roots])


class _Tidier:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._read: dict[Node, set[int]] = {}
        for node in with_bodies(nodes):
            if node.op == "part":
                self._read.setdefault(node.inputs[0], set()).add(node["index"])
        self._alike = _alike([node for node in nodes if node.op == "scan" and not node["stops"]])
        self.new: Replacements = {}
        replay(nodes, self.new, self._rule)

    def _rule(self, node: Node, inputs: Sequence[Any]) -> list[Node | None] | None:
        if node.op != "scan" or node["stops"]:
            return None
        group = {node: inputs}
        for other in self._alike.get(node, ()):
            group[other] = [self.new[each] for each in other.inputs]
        merged = self._merged(group)
        self.new.update((other, merged[other]) for other in self._alike.get(node, ()))
        return merged[node]

    def _merged(self, group: dict[Node, Sequence[Node]]) -> dict[Node, list[Node | None]]:
        """The parts of each of the scans, from one that does what is needed of them all."""
        leader = next(iter(group))
        first, sequences, _ = split_inputs(leader["body"], group[leader])
        count = len(first)
        wanted = {each: sorted(i for i in self._read[each] if i >= count) for each in group}
        carried = {index for each in group for index in self._read[each] if index < count}
        while True:
            needs = {each: _needed(each, [*carried, *wanted[each]]) for each in group}
            more = _places(needs, "carried") - carried
            if not more:
                break
            carried |= more
        kept, items = sorted(carried), sorted(_places(needs, "items"))
        stack_of: dict[tuple[Node, int], int] = {}

        def turn(values: Sequence[Node], taken: Sequence[Node]) -> tuple[list[Node], list[Node]]:
            emitted: dict[Node, int] = {}
            for each, inputs in group.items():
                body = each["body"]
                new = dict(zip(body.captured, split_inputs(body, inputs)[2]))
                new.update(zip([body.carried[i] for i in kept], values))
                new.update(zip([body.items[i] for i in items], taken))
                replay([node for node in body.nodes if node in needs[each]], new, self._rule)
                for index in wanted[each]:
                    value = new[body.emitted[index - count]]
                    stack_of[each, index] = emitted.setdefault(value, len(emitted))
            return [new[body.following[index]] for index in kept], list(emitted)

        last, stacks = scan(
            turn,
            [first[index] for index in kept],
            [sequences[index] for index in items] or [leader.graph.iota(leader["turns"])],
            leader["reverse"],
        )
        found = {}
        for each in group:
            parts = {
                **dict(zip(kept, last)),
                **{i: stacks[stack_of[each, i]] for i in wanted[each]},
            }
            found[each] = [parts.get(index) for index in range(max(parts) + 1)]
        return found


def _needed(node: Node, parts: Iterable[int]) -> set[Node]:
    """What one turn must compute for these parts."""
    body = node["body"]
    ends = [*body.following, *body.emitted]
    found = {ends[index] for index in parts}
    for each in reversed(body.nodes):
        if each in found:
            found.update(each.inputs)
    return found


def _places(needs: dict[Node, set[Node]], kind: str) -> set[int]:
    return {
        index
        for node, needed in needs.items()
        for index, parameter in enumerate(getattr(node["body"], kind))
        if parameter in needed
    }


def _alike(scans: Sequence[Node]) -> dict[Node, list[Node]]:
    """For the first of the scans that carry the same values, the others."""
    numbers: dict[Hashable, int] = {}
    leaders: dict[Hashable, Node] = {}
    found: dict[Node, list[Node]] = {}
    for node in scans:
        first, sequences, captured = split_inputs(node["body"], node.inputs)
        key = *first, None, *sequences, node["reverse"], _recurrence(node, numbers)
        leader = leaders.setdefault(key, node)
        if leader is not node and all(each.number < leader.number for each in captured):
            found.setdefault(leader, []).append(node)
    return found


def _recurrence(node: Node, numbers: dict[Hashable, int]) -> Hashable:
    """Equal for scans whose next carried values follow alike from their parameters."""
    body = node["body"]
    names: dict[Node, Hashable] = {each: each for each in body.captured}
    names.update((each, ("at", i)) for i, each in enumerate([*body.carried, *body.items]))
    for each in body.nodes:
        attributes = tuple(each.attributes.items())
        key = each.op, each.dtype, each.shape, attributes, *(names[x] for x in each.inputs)
        names[each] = numbers.setdefault(key, len(numbers))
    return tuple(names[each] for each in body.following)
