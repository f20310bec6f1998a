"""Finds the sizes that indices link, such as edges and atoms, and where each runs in a node."""

from __future__ import annotations

import contextlib
from typing import Sequence

from ferrule._native.ir import Node, families
from ferrule._native.ir.sizes import Symbol, is_static, lone_factor, symbols_in
from ferrule._native.passes.axes import Mixed, Place, follow, place_in_shape
from ferrule._native.rows.numbering import row_shape

#: An index may name this many rows for each of its own, as for the corners of a cell.
_MAX_NAMED = 8


def _symbol_of(node: Node) -> Symbol | None:
    """The only symbol in its shape."""
    symbols = {symbol for size in node.shape for symbol in symbols_in(size)}
    return symbols.pop() if len(symbols) == 1 else None


def _has_named_rows(node: Node) -> bool:
    """Whether it gathers or sums whole rows of reals."""
    if node.op not in families.INDEXED or node.attributes.get("how", "sum") != "sum":
        return False
    index, axis = node.inputs[1], node["axis"]
    others = [extent for each, extent in enumerate(index.shape) if each != axis]
    return node.is_real and all(n == 1 for n in others) and _symbol_of(index) is not None


def target_of(node: Node) -> Node:
    """The side of a gather or scatter whose rows the index names."""
    return node.inputs[0] if node.op == "gather" else node


def _is_link(node: Node) -> bool:
    target = target_of(node)
    symbol = _symbol_of(target)
    return symbol is not None and lone_factor(target.shape[node["axis"]]) is symbol


class Domains:
    def __init__(self, nodes: Sequence[Node]) -> None:
        named = [node for node in nodes if _has_named_rows(node)]
        ends = (
            end for node in named if _is_link(node) for end in (node.inputs[1], target_of(node))
        )
        self.symbols = {_symbol_of(end) for end in ends}
        self.places: dict[Node, tuple[Symbol, Place]] = {}
        #: The nodes whose rows come from the same rows of their inputs.
        self.followed: set[Node] = set()
        #: The gathers and scatters between two domains, and the gathers from a fixed table.
        self.links: set[Node] = set()
        if self.symbols:
            for node in nodes:
                self._place(node)
                if _has_named_rows(node) and self._links(node):
                    self.links.add(node)

    def _place(self, node: Node) -> None:
        symbol = _symbol_of(node)
        if symbol is None or symbol not in self.symbols:
            return
        place = None
        with contextlib.suppress(Mixed):
            if node.op == "gather" and _has_named_rows(node) and node.inputs[1] in self.places:
                place = place_in_shape(node.shape, symbol, self.places[node.inputs[1]][1].outer)
            elif node.op == "tabulated":
                place = place_in_shape(node.shape, symbol)
            elif node.op != "part" and all(self._runs_with(each, symbol) for each in node.inputs):
                given = [
                    self.places[each][1] if each in self.places else None for each in node.inputs
                ]
                place = follow(node, given, symbol)
                self.followed.add(node)
        with contextlib.suppress(Mixed):
            place = place or place_in_shape(node.shape, symbol)
        if place:
            self.places[node] = symbol, place

    def _runs_with(self, node: Node, symbol: Symbol) -> bool:
        return self.places[node][0] is symbol if node in self.places else is_static(node.shape)

    def _links(self, node: Node) -> bool:
        x, index = node.inputs
        if index not in self.places or node not in self.places:
            return False
        if row_shape(index.shape, {})[node["axis"]] > _MAX_NAMED:
            return False
        if node.op == "scatter":
            return _is_link(node) and self.places.get(x) == self.places[index]
        return is_static(x.shape) or (_is_link(node) and x in self.places)

    def can_enter(self, node: Node) -> bool:
        """Whether a region can read it, by rows or as a whole."""
        return node in self.places or is_static(node.shape)
