"""Which widths of integers a program may take, in which every integer input is int64.

A call of another width has a variant of its own, whose arithmetic wraps around as torch's does.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Collection, Mapping

from ferrule._native.builders import integers
from ferrule._native.ir import Input, Node, Program, families, in_order
from ferrule._native.ir import primitives as p

#: Their results may overflow, but are right whenever they are in range again.
_RING = ("add", "sub", "mul", "neg")


def guarded(program: Program, declared: Collection[str]) -> Program:
    """The model itself gives the width of the `declared` inputs."""
    leaving = [*program.results.values(), *program.updates.values()]

    def guard(entry: Input) -> Input:
        if entry.node is None or entry.node.dtype != "int64" or entry.key in declared:
            return entry
        alike, users = _of_the_same_width(entry.node, in_order(program.roots))
        is_exact = not alike.isdisjoint(leaving) or _may_wrap(alike, in_order(leaving))
        computes = any(node.op in ("map", "scan", "scatter") for node in users)
        return replace(entry, is_exact=is_exact, needs_32_bits=computes)

    return _unmarked(replace(program, inputs=tuple(map(guard, program.inputs))))


def untaken(program: Program, dtypes: Mapping[str, str]) -> dict[str, str]:
    """The narrow integers among these that a guarded program does not take."""
    return {
        entry.key: dtype
        for entry in program.inputs
        if (dtype := dtypes.get(entry.key)) in integers.NARROW
        and (entry.is_exact or (entry.needs_32_bits and dtype != "int32"))
    }


def narrowed(program: Program, wide: Program, narrow: Mapping[str, str]) -> Program:
    """For a program that was read with `narrow` inputs. The others take what they do in `wide`."""
    guards = {entry.key: entry for entry in wide.inputs}

    def guard(entry: Input) -> Input:
        own = guards.get(entry.key, entry)
        is_exact = own.is_exact or entry.key in narrow
        return replace(own, node=entry.node, is_exact=is_exact, narrow=narrow.get(entry.key))

    return _unmarked(replace(program, inputs=tuple(map(guard, program.inputs))))


def _unmarked(program: Program) -> Program:
    if not any(x.dtype == "int64" for entry in program.inputs if (x := entry.node)):
        return program
    return program.rewritten(
        lambda old, inputs: p.expand(inputs[0], old.shape) if integers.is_width_mark(old) else None
    )


def _values_of(node: Node) -> tuple[Node, ...]:
    """An index that has overflowed is out of range, so its width never shows in a result."""
    return node.inputs[:1] if node.op in families.INDEXED else node.inputs


def _of_the_same_width(start: Node, nodes: list[Node]) -> tuple[set[Node], list[Node]]:
    """And the nodes that take their values."""
    alike, users = {start}, []
    for node in nodes:
        if not alike.isdisjoint(_values_of(node)):
            users.append(node)
            alike.update([node] if node.dtype == "int64" and node.op != "argsort" else [])
    return alike, users


def _may_wrap(alike: set[Node], nodes: list[Node]) -> bool:
    """Whether any of the nodes may be another if those that are `alike` are int32."""
    unbounded: set[Node] = set()
    for node in (each for each in nodes if not alike.isdisjoint(_values_of(each))):
        if any(map(_is_beyond_int32, node.inputs)):
            return True
        function = node.attributes.get("function")
        is_reached = not unbounded.isdisjoint(_values_of(node))
        only_moves = node.op in families.MOVES or node.op == "gather" or function == "where"
        is_cast = integers.is_width_mark(node) and not _is_known_to_fit(
            p.unexpanded(node.inputs[0])
        )
        if function == "shift_left":
            return True  # Its count must not wrap either.
        if is_cast or function in _RING or node.attributes.get("how") in ("sum", "product"):
            unbounded.add(node)
        elif (is_reached and not only_moves) or node.op == "scan":
            return True
        elif is_reached or function == "abs":
            unbounded.add(node)
    return False


def _is_known_to_fit(x: Node) -> bool:
    return x.is_constant or x.op == "iota"


def _is_beyond_int32(x: Node) -> bool:
    is_literal = x.dtype == "int64" and x.is_constant and not x.depends_on_weights
    return is_literal and not integers.fit(x.graph.value(x), "int32")
