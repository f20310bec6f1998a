"""Lets a float64 program find its fill values in real32 inputs: see `_values/fills.py`.

Only a program that compares an input with a number that real32 would round needs this. Its plans
take each such input in one kind alone.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Collection, Mapping, Sequence

from ferrule._native.ir import Input, Node, Program, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.settled import keeps_conditions
from ferrule._values.fills import are_rounded, distinct_values

_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
#: Each gives one of its operands, but for the sign.
_CHOICES = ("abs", "neg", "where", "maximum", "minimum", "at_least", "at_most", "max", "min")
_ROUNDING = 2.0**-24


class Comparisons:
    """Where the elements of float64 inputs meet a *bound*, which may be a fill value."""

    def __init__(self, program: Program) -> None:
        self._program = program
        #: By node: the place of the operand that has the elements, and the keys of their inputs.
        self._sites: dict[Node, tuple[int, frozenset[str]]] = {}
        #: The keys of the inputs whose elements a node has.
        self._carried: dict[Node, frozenset[str]] = {}
        #: The differences between elements and bounds that a node has, as in `abs(x - fill)`.
        self._distances: dict[Node, frozenset[Node]] = {}
        #: The nodes that follow from constants and scalars alone.
        self._bounds: set[Node] = set()
        if any(entry.node and entry.node.dtype == "float64" for entry in program.inputs):
            for node in in_order(program.roots):
                self._visit(node)

    @property
    def keys(self) -> list[str]:
        return sorted({key for _, keys in self._sites.values() for key in keys})

    def _visit(self, node: Node) -> None:
        is_given = node.op in ("input", "slot") and node.count == 1
        is_plain = node.op in families.MOVES | families.ELEMENTWISE
        if node.is_constant or is_given or (is_plain and self._bounds.issuperset(node.inputs)):
            self._bounds.add(node)
        function = node.attributes.get("function") or node.attributes.get("how")
        if function in _COMPARISONS:
            for site in (node, *_joined(self._distances, node.inputs)):
                self._note(site)
        elif node.dtype != "float64":
            return
        elif node.op == "input":
            self._carried[node] = frozenset([node["key"]])
        elif function in ("add", "sub") and node.op == "map":
            self._distances[node] = frozenset([node])
        elif node.op in families.MOVES or node.op == "gather" or function in _CHOICES:
            self._carried[node] = _joined(self._carried, node.inputs)
            self._distances[node] = _joined(self._distances, node.inputs)

    def _note(self, site: Node) -> None:
        for place, (own, bound) in enumerate((site.inputs, site.inputs[::-1])):
            if self._carried.get(own) and bound in self._bounds and _may_be_rounded(bound):
                self._sites[site] = place, self._carried[own]
                return

    def finding_fills(self, keys: Collection[str]) -> Program:
        """The program for a call in which these inputs were real32."""

        def rule(node: Node, inputs: Sequence[Node]) -> Node | None:
            place, carried = self._sites.get(node, (0, frozenset()))
            if carried.isdisjoint(keys):
                return None
            own, bound, operands = inputs[place], inputs[1 - place], list(inputs)
            operands[place] = _restored(own, -bound if node["function"] == "add" else bound)
            return p.apply(node["function"], *operands)

        return keeps_conditions(Program.rewritten)(self._program, rule)


def _joined(sets: Mapping[Node, frozenset[Any]], nodes: Sequence[Node]) -> frozenset[Any]:
    return frozenset(member for node in nodes for member in sets.get(node, ()))


def _may_be_rounded(bound: Node) -> bool:
    while bound.op in families.VIEWS | families.MARKS and not bound.is_constant:
        bound = bound.inputs[0]
    if not bound.is_constant:
        return True
    values = distinct_values(bound.graph.value(bound))
    # A weight may get other values.
    return bool(values.size if bound.depends_on_weights else are_rounded(values).any())


def _restored(x: Node, fill: Node) -> Node:
    """A sum, which is exact, keeps the derivative."""
    fill = p.detach(p.unexpanded(fill))
    narrow = p.cast(p.cast(fill, "float32"), "float64")
    gap = fill - narrow
    is_in_range = p.apply("abs", gap) < p.apply("abs", fill) * _ROUNDING
    return x + p.apply(
        "where", p.apply("equal", x, narrow), p.apply("where", is_in_range, gap, 0), 0
    )


@keeps_conditions
def taking_real32(program: Program, keys: Collection[str]) -> Program:
    """With these inputs as float32, which it first widens."""
    narrow = {
        entry.node: program.graph.input(entry.key, "float32", entry.node.shape)
        for entry in program.inputs
        if entry.node and entry.key in keys
    }

    def port(entry: Input) -> Input:
        return replace(entry, node=narrow[entry.node]) if entry.node in narrow else entry

    def rule(node: Node, inputs: Sequence[Node]) -> Node | None:
        return p.cast(narrow[node], "float64") if node in narrow else None

    return replace(program.rewritten(rule), inputs=tuple(map(port, program.inputs)))
