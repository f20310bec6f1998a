"""Gives each loop that values end a count of turns, which a pass of its own measures first."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Node, Program, in_order
from ferrule._native.ir.rewrite import rewrite, run_body, split_inputs
from ferrule._native.ir.scans import has_open_loops, loop, scan
from ferrule._native.ir.sizes import symbols_in


def with_counted_loops(program: Program) -> Program:
    """A derivative needs that, since it keeps values from every turn."""
    if not has_open_loops(in_order(program.roots)):
        return program
    graph, counts = program.graph, {}

    def counted(node: Node, inputs: Sequence[Any]) -> Any:
        if not node.attributes.get("stops"):
            return None
        if any(each.op == "parameter" for each in in_order(inputs)):
            raise NotLowerable("values end a loop that is within another")
        first, _, captured = split_inputs(node["body"], inputs)

        def turn(carried: Sequence[Node], items: Sequence[Node] = ()) -> Any:
            return run_body(node["body"], carried, [], captured, counted)

        def counting(carried: Sequence[Node]) -> list[Node]:
            return [*turn(carried[:-1])[0], carried[-1] + 1]

        count = loop(counting, [*first, graph.constant(0, "int64")], node["turns"])[-1]
        turns = graph.measure(count)
        counts.update(dict.fromkeys(symbols_in(turns), count))
        return scan(turn, first, [graph.iota(turns)])[0]

    # The model's own measures keep their loops, and so can come first.
    measures = list(program.measures.values())
    new = rewrite(program.roots[: len(program.roots) - len(measures)], counted)
    return replace(program, measures={**program.measures, **counts}).with_roots(
        [*new, *measures, *counts.values()]
    )
