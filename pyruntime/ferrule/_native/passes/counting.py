"""Gives each loop that values end a count of turns, which a pass of its own measures first.

A derivative needs that, since it keeps values from every turn. A loop within another gets the most
turns that it ever takes, of which the later ones may change nothing.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Iterator, Mapping, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Node, Program, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import replay, run_body, split_inputs
from ferrule._native.ir.scans import has_open_loops, loop, scan
from ferrule._native.ir.sizes import symbols_in


def with_counted_loops(program: Program) -> Program:
    if not has_open_loops(in_order(program.roots)):
        return program
    counts = {}

    def measure(count: Node) -> Size:
        turns = program.graph.measure(count)
        counts.update(dict.fromkeys(symbols_in(turns), count))
        return turns

    # The model's own measures keep their loops, and so can come first.
    measures = list(program.measures.values())
    new = counted(program.roots[: len(program.roots) - len(measures)], measure)
    return replace(program, measures={**program.measures, **counts}).with_roots(
        [*new, *measures, *counts.values()]
    )


def counted(
    roots: Sequence[Node], measure: Callable[[Node], Size], kept: Sequence[Node] = ()
) -> list[Node]:
    """The roots with no open loops but among the `kept` nodes. `measure` makes a count a size."""

    def rule(node: Node, inputs: Sequence[Any]) -> list[Node] | None:
        if not has_open_loops([node]):
            return None
        if any(each.op == "parameter" for each in in_order(inputs)):
            raise NotLowerable("it differentiates itself in a loop, through one that values end")
        counts = _with_most_turns(node, inputs)[1]
        return _closed(node, inputs, {each: measure(count) for each, count in counts.items()})

    new = replay(in_order(roots), dict(zip(kept, kept)), rule)
    return [new[root] for root in roots]


def _open_loops(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in (each for each in nodes if each.op == "scan"):
        if node["stops"]:
            yield node
        yield from _open_loops(node["body"].nodes)


def _with_most_turns(node: Node, inputs: Sequence[Node]) -> tuple[list[Node], dict[Node, Node]]:
    """A scan's parts, and the most turns of each open loop that it is or holds."""
    first, sequences, captured = split_inputs(node["body"], inputs)
    loops, own = list(_open_loops([node])), len(first)

    def turn(carried: Sequence[Node], items: Sequence[Node] = ()) -> tuple[list[Node], list[Node]]:
        most = dict(zip(loops, carried[own:]))

        def noting(inner: Node, inputs: Sequence[Any]) -> list[Node] | None:
            if not has_open_loops([inner]):
                return None
            parts, counts = _with_most_turns(inner, inputs)
            most.update((each, p.apply("maximum", most[each], n)) for each, n in counts.items())
            return parts

        following, emitted = run_body(node["body"], carried[:own], items, captured, noting)
        if node["stops"]:
            most[node] += 1
        return [*following, *most.values()], emitted

    first += [node.graph.constant(0, "int64")] * len(loops)
    if node["stops"]:
        last = loop(lambda carried: turn(carried)[0], first, node["turns"])
        return last[:own], dict(zip(loops, last[own:]))
    last, stacks = scan(turn, first, sequences, node["reverse"])
    return [*last[:own], *stacks], dict(zip(loops, last[own:]))


def _closed(
    node: Node, inputs: Sequence[Node], turns: Mapping[Node, Size], is_inner: bool = False
) -> list[Node]:
    """The parts of a scan in which every open loop takes its `turns`."""
    first, sequences, captured = split_inputs(node["body"], inputs)

    def closing(inner: Node, inputs: Sequence[Any]) -> list[Node] | None:
        return _closed(inner, inputs, turns, is_inner=True) if has_open_loops([inner]) else None

    def turn(carried: Sequence[Node], items: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        if not node["stops"]:
            return run_body(node["body"], carried, items, captured, closing)
        if not is_inner:
            return run_body(node["body"], carried, [], captured, closing)
        going = carried[0]

        def guarded(x: Node) -> Node:
            """Or a NaN in an idle turn would reach the derivatives."""
            return p.apply("where", going, x, p.detach(x)) if x.is_real and not x.is_constant else x

        own, others = list(map(guarded, carried)), list(map(guarded, captured))
        following, _ = run_body(node["body"], own, [], others, closing)
        return [p.apply("where", going, *pair) for pair in zip(following, carried)], []

    sequences = [node.graph.iota(turns[node])] if node["stops"] else sequences
    last, stacks = scan(turn, first, sequences, node["reverse"])
    return last + stacks
