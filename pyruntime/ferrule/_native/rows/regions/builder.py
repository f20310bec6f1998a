"""Builds one region from its nodes."""

from __future__ import annotations

import math
from typing import Any, Collection, Sequence, cast

import numpy as np

from ferrule._native.format import Data
from ferrule._native.ir import Node, Size, families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import COMPARISONS
from ferrule._native.ir.rewrite import Replacements
from ferrule._native.ir.sizes import of_factor, product
from ferrule._native.rows.numbering import Numbering, row_shape
from ferrule._native.rows.regions.arithmetic import Terms
from ferrule._native.rows.regions.batches import Array, Batch, Index, Pieces, write
from ferrule._native.rows.regions.channels import in_tiles
from ferrule._native.rows.regions.coefficients import Coefficients
from ferrule._native.rows.regions.domains import Domains, target_of
from ferrule._native.rows.regions.factors import row_size
from ferrule._native.rows.regions.folding import folded
from ferrule._native.rows.regions.fusion import fused, in_levels
from ferrule._native.rows.regions.indices import index_columns, without_needless_wraps
from ferrule._native.rows.regions.lookups import ChosenLayer, chosen_layer
from ferrule._native.rows.regions.nans import Places, Watched
from ferrule._native.rows.regions.ordering import in_cache_order
from ferrule._native.rows.regions.pieces import Function
from ferrule._native.rows.regions.record import Recorder
from ferrule._native.rows.regions.sweeps import plan_sweeps

_STEP_FUNCTIONS = frozenset(["floor", "round", "fmod", *COMPARISONS])
_REARRANGED = frozenset(["add", "sub", "mul", "div"])


def _feeding_steps(nodes: Sequence[Node], truncated: Collection[Node]) -> set[Node]:
    """The arithmetic that leads straight to a step function, where the last bit can matter."""
    found = set(truncated)
    for node in reversed(nodes):
        function = node.attributes.get("function")
        if function in _STEP_FUNCTIONS or (
            node in found and (function in _REARRANGED or node.op in families.MOVES)
        ):
            found.update(node.inputs)
    return found


def _with_views(nodes: Sequence[Node], free: Collection[Node]) -> list[Node]:
    found, pending = set(nodes), list(nodes)
    while pending:
        new = {each for each in pending.pop().inputs if each in free} - found
        found |= new
        pending += new
    return sorted(found, key=lambda node: node.number)


def _finished(batches: Sequence[Batch], terms: Terms) -> list[Batch]:
    levelled = list(in_levels(batches, terms.new))
    count = terms.element_count
    return in_cache_order(fused(levelled, count, terms.coefficients), count)


def _exactly(function: Function, coefficients: Coefficients) -> tuple[list[Batch], int]:
    """The batches of `Pieces.exact`, and the count of their elements."""
    nodes, kind = function.in_float32, function.result.dtype
    terms = Terms(coefficients, _feeding_steps(nodes, ()))
    watched = Watched(terms)
    numbering = Numbering(watched, nodes, [function.result], kind)
    ends = np.cumsum(list(map(row_size, function.given)))
    given = watched.given(terms.read(Array("held", 0, ends[-1])))
    for node, values in zip(function.given, np.split(given, ends)):
        numbering.give(node, values, kind)
    for node in nodes:
        numbering.add(node)
    results = watched.results(numbering.elements(function.result, kind))
    terms.batches.append(write(0, Array("held", 0, results.size), results))
    return _finished(folded(terms), terms), terms.element_count


class RegionBuilder:
    def __init__(
        self,
        nodes: Sequence[Node],
        free: Collection[Node],
        leaving: Collection[Node],
        truncated: Collection[Node],
        kind: str,
        domains: Domains,
        new: Replacements,
    ) -> None:
        """`new` has what comes from outside. Of the nodes, those in `leaving` become results.
        Those in `truncated` are cast to integers outside."""
        self._nodes, self._results = _with_views(nodes, free), [n for n in nodes if n in leaving]
        self._kind, self._domains, self._new = kind, domains, new
        coefficients = Coefficients(nodes[0].graph, kind)
        self._terms = Terms(coefficients, _feeding_steps(self._nodes, truncated))
        self._watched = Watched(self._terms)
        self._numbering = Numbering(self._watched, self._nodes, self._results, kind)
        self._sizes: dict[Size, int] = {}
        self._operands: dict[Node, int] = {}
        #: For each node, the domain whose rows have its present elements.
        self._numbered: dict[Node, int] = {}
        self._broadcast: dict[tuple[Node, int], Places] = {}
        links = [node for node in nodes if node in domains.links]
        uses = [
            (c, target_of(link).shape[link["axis"]]) for link in links for c in self._columns(link)
        ]
        self._same_index = without_needless_wraps(uses)

    def _domain(self, size: Size) -> int:
        return self._sizes.setdefault(size, len(self._sizes))

    def _operand(self, node: Node) -> int:
        return self._operands.setdefault(node, len(self._operands))

    def _split(self, node: Node) -> tuple[int, Size, int]:
        """Its elements as three axes, of which the second has the rows."""
        symbol, place = self._domains.places[node]
        before = product(node.shape[: place.axis]) * place.outer
        outer, inner = row_shape([before, place.inner * product(node.shape[place.axis + 1 :])], {})
        return outer, of_factor(symbol), inner

    def _domain_of(self, node: Node) -> int:
        return self._domain(self._split(node)[1])

    def _array(self, rows_first: Node, rows: Size, width: int) -> Array:
        flat = p.cast(p.reshape(rows_first, [rows, width]), self._kind)
        return Array("operand", self._domain(rows), width, self._operand(flat))

    def _enter(self, node: Node, domain: int) -> None:
        """Number a node from outside. One that has no rows is read anew in each domain."""
        if node.is_constant or self._numbered.get(node) == domain:
            return
        self._terms.domain = self._numbered[node] = domain
        if node in self._domains.places:
            outer, rows, inner = self._split(node)
            arranged = p.permute(p.reshape(self._new[node], [outer, rows, inner]), [1, 0, 2])
            values = self._watched.read(self._array(arranged, rows, outer * inner), self._new[node])
        else:
            if (node, domain) not in self._broadcast:
                array = self._array(self._new[node], 1, math.prod(row_shape(node.shape, {})))
                self._broadcast[node, domain] = self._watched.read(array, node)
            values = self._broadcast[node, domain]
        self._numbering.give(node, values, self._kind)

    def _columns(self, node: Node) -> list[Node]:
        """A link's index as vectors, one for each of the rows that a row of it names."""
        outer, rows, inner = self._split(node.inputs[1])
        return index_columns(self._new[node.inputs[1]], outer, rows, inner)

    def _indices(self, node: Node) -> list[Index]:
        target = target_of(node).shape[node["axis"]]
        sides = self._domain_of(node.inputs[1]), self._domain(target)
        columns = (self._same_index.get((each, target), each) for each in self._columns(node))
        return [Index(self._operand(column), *sides) for column in columns]

    def _values(self, node: Node) -> Places:
        self._enter(node, self._domain_of(node))
        return self._numbering.elements(node, self._kind)

    def _gather(self, node: Node) -> Places:
        x, axis = node.inputs[0], node["axis"]
        indices = self._indices(node)
        if x in self._domains.places:
            values = self._values(x)
            gathered = [self._watched.across(values, index, is_gather=True) for index in indices]
            return np.concatenate(gathered, axis)
        shape = row_shape(p.replaced(x.shape, axis, 1), {})
        rows_first = p.permute(self._new[x], [axis, *(a for a in range(x.rank) if a != axis)])
        table = self._array(rows_first, x.shape[axis], math.prod(shape))
        self._terms.domain = self._domain_of(node)
        return np.concatenate(
            [self._watched.read(table, x, index).reshape(shape) for index in indices], axis
        )

    def _scatter(self, node: Node) -> Places:
        indices = self._indices(node)
        parts = np.split(self._values(node.inputs[0]), len(indices), node["axis"])
        sums = [self._watched.across(*pair, is_gather=False) for pair in zip(parts, indices)]
        return self._watched.reduce("sum", self._kind, np.stack(sums, -1))

    def _chosen(self, layer: ChosenLayer) -> Places:
        x = self._values(layer.x).transpose(layer.order)
        (index,), (classes, width) = self._indices(layer.lookup), layer.matrices.shape
        matrices = self._array(layer.matrices, classes, cast(int, width))
        windows = x.reshape(-1, layer.depth)
        found = self._watched.chosen(windows, layer.output_count, matrices, index)
        shape = row_shape(layer.node.shape, {})
        return found.reshape([shape[a] for a in layer.order]).transpose(np.argsort(layer.order))

    def _tabulated(self, node: Node) -> Places:
        table, width = node["table"], row_size(node) + 1
        x = np.concatenate([self._values(each).ravel() for each in node.inputs])
        self._terms.domain = domain = self._domain_of(node)
        exact = _exactly(table.function, self._terms.coefficients)
        outputs, columns = self._terms.new(width), np.arange(width)
        pieces = Pieces(domain, outputs, x, table.piece_count, table.values, *exact, columns)
        return self._watched.pieces(x, pieces)

    def _number(self, node: Node) -> None:
        domain = self._domain_of(node)
        if node in self._domains.links:
            values = self._gather(node) if node.op == "gather" else self._scatter(node)
            self._numbering.give(node, values, self._kind)
        elif node.op == "tabulated":
            self._numbering.give(node, self._tabulated(node), self._kind)
        elif layer := chosen_layer(node, self._domains):
            self._terms.domain = domain
            self._numbering.give(node, self._chosen(layer), self._kind)
        else:
            for each in node.inputs:
                self._enter(each, domain)
            self._terms.domain = domain
            self._numbering.add(node)
        self._numbered[node] = domain

    def _record(self, data: Data) -> tuple[bytes, list[Node]]:
        """With its operands."""
        batches = folded(self._terms)
        sweeps = plan_sweeps(batches, self._terms.element_count)
        for sweep in sweeps:
            sweep.batches = _finished(in_tiles(sweep.batches, self._terms), self._terms)
        count, coefficients = self._terms.element_count, self._terms.coefficients
        recorder = Recorder(self._kind, coefficients, count, len(self._operands), data)
        record = recorder.record(sweeps, len(self._sizes), len(self._results))
        # A table that nothing reads would still take its room in the plan.
        read, nothing = recorder.read_operands(), self._nodes[0].graph.constant([0], self._kind)
        operands = self._operands.items()
        return record, [x if n in read or not x.is_constant else nothing for x, n in operands]

    def build(self, data: Data) -> Replacements:
        """The nodes that stand for its results."""
        for node in self._nodes:
            self._number(node)
        for number, node in enumerate(self._results):
            values = self._values(node)
            self._terms.domain = domain = self._domain_of(node)
            self._watched.write(
                Array("operand", domain, values.size, number, is_result=True), values
            )
        shapes = [(rows, outer * inner) for outer, rows, inner in map(self._split, self._results)]
        record, operands = self._record(data)
        attributes: dict[str, Any] = {"record": record, "sizes": tuple(self._sizes)}
        attributes["parts"] = tuple((self._kind, shape) for shape in shapes)
        region = self._nodes[0].graph.node("rows", operands, "", (), **attributes)
        found = {}
        for number, node in enumerate(self._results):
            outer, rows, inner = self._split(node)
            part = p.reshape(
                p.part(region, number, self._kind, shapes[number]), [rows, outer, inner]
            )
            found[node] = p.cast(p.reshape(p.permute(part, [1, 0, 2]), node.shape), node.dtype)
        return found
