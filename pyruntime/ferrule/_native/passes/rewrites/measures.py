"""Drops the sizes that come from values and that nothing needs, since each costs a call a pass."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Iterator

from ferrule._native.ir import Formula, Node, Program, in_order
from ferrule._native.ir.sizes import Symbol, symbols_in


def _symbols(value: Any) -> Iterator[Symbol]:
    if isinstance(value, Formula):
        yield from symbols_in(value)
    elif isinstance(value, Node):
        yield from _symbols((*value.shape, *value.attributes.values()))
        if value.op == "scan":
            yield from _symbols(value["body"].nodes)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _symbols(item)


def without_idle_measures(program: Program) -> Program:
    if not program.measures:
        return program
    conditions = [condition.size for condition in program.graph.conditions]
    needed = set(_symbols([*conditions, *in_order(replace(program, measures={}).roots)]))
    for symbol, scalar in reversed(list(program.measures.items())):
        if symbol in needed:
            needed.update(_symbols(in_order([scalar])))
    return replace(program, measures={s: x for s, x in program.measures.items() if s in needed})
