"""Integer inputs of any width are int64 in the graph. This finds those whose width would show."""

from __future__ import annotations

from dataclasses import replace
from typing import Collection

from ferrule._native.ir import Input, Node, Program, in_order


def guarded(program: Program, declared: Collection[str]) -> Program:
    """The model itself gives the width of the `declared` inputs."""
    nodes = in_order(program.roots)
    leaving = {*program.results.values(), *program.updates.values()}

    def guard(entry: Input) -> Input:
        if entry.node is None or entry.node.dtype != "int64" or entry.key in declared:
            return entry
        alike = _of_the_same_width(entry.node, nodes)
        computes = any(node.op == "map" for node in alike)
        return replace(entry, is_exact=not alike.isdisjoint(leaving), needs_32_bits=computes)

    return replace(program, inputs=tuple(map(guard, program.inputs)))


def _of_the_same_width(start: Node, nodes: list[Node]) -> set[Node]:
    found = {start}
    for node in nodes:
        operands = node.inputs[:1] if node.op == "gather" else node.inputs
        if node.dtype == "int64" and node.op != "argsort" and not found.isdisjoint(operands):
            found.add(node)
    return found
