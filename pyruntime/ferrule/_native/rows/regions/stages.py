"""Deals nodes into regions, and decides what a region computes again and what it is handed."""

from __future__ import annotations

import collections
import math
from typing import Callable, Collection, Iterable, Sequence

import numpy as np

from ferrule._native.ir import REALS, Node, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.passes.rewrites.views import under_views
from ferrule._native.rows.numbering import row_shape
from ferrule._native.rows.regions.batches import cost_of_function
from ferrule._native.rows.regions.cuts import Network
from ferrule._native.rows.regions.domains import Domains
from ferrule._native.rows.regions.factors import row_size
from ferrule._native.rows.regions.sweeps import ASIDE_COST

_VIEWS = families.VIEWS | families.MARKS
#: A guess at how many rows of a domain name one row of another, as edges do an atom.
_ROWS_PER_TARGET = 32


def kind_of_stage(stage: int) -> str:
    return REALS[1 - stage % 2]


def _density(product: Node) -> float:
    """The share of its terms that a constant's zeros leave."""
    constants = (under_views(each)[0] for each in product.inputs if each.is_constant)
    return math.prod(float(np.mean(each.graph.value(each) != 0)) for each in constants)


def cost_of(node: Node) -> float:
    """Roughly, like `Batch.cost`."""
    if node.op == "contract":
        return 0.55 * math.prod(row_shape(p.broadcast_shape(node.inputs), {})) * _density(node)
    if node.op == "map":
        return row_size(node) * cost_of_function(node["function"])
    if node.op == "tabulated":
        return node["table"].function.cost_as_table
    if node.op in families.MOVES:
        return 0
    return 2.5 * max(row_size(each) for each in (node, *node.inputs) if not each.is_constant)


class Stages:
    """Each region is a stage, which has one real kind and follows all that it needs."""

    def __init__(self, roots: Sequence[Node], fits: Callable[[Node], bool], domains: Domains):
        self._domains = domains
        #: The first stage that could compute a node.
        self._first: dict[Node, int] = {}
        #: Views of what lies outside. Any region may take them in, and none needs to give them out.
        self.free: set[Node] = set()
        #: For the other nodes, the last stage that they need.
        self.after: dict[Node, int] = {}
        #: The results of each stage, and all that it computes.
        self.leaving: dict[int, set[Node]] = collections.defaultdict(set)
        self.members: dict[int, list[Node]] = {}
        #: The first stage whose results need a node.
        self._home: dict[Node, int] = {}
        self._many = {domains.places[link.inputs[1]][0] for link in self._between_domains()}
        nodes = in_order(roots)
        for node in nodes:
            self._place(node, fits(node))
        wanted = [x for node in nodes for x in node.inputs if not self._have_one_kind(x, node)]
        for node in self._first.keys() & {*wanted, *roots}:
            self.leaving[self._first[node]].add(node)
        for stage in sorted(self.leaving, reverse=True):
            self._home.update(dict.fromkeys(self._closure(self.leaving[stage], stage), stage))
        for stage in range(max(self.leaving, default=-1), -1, -1):
            if stage in self.leaving:
                self._fill(stage)

    def _between_domains(self) -> Iterable[Node]:
        places = self._domains.places
        return (link for link in self._domains.links if link.inputs[0] in places)

    def _place(self, node: Node, fits: bool) -> None:
        first, after = self._first, self.after
        is_free = fits and node.op in _VIEWS and node.inputs[0] not in first
        kinds = [each.dtype for each in (node, *node.inputs) if each.is_real]
        if fits and not is_free and (kinds or any(each in first for each in node.inputs)):
            least = max(first.get(each, after.get(each, -1) + 1) for each in node.inputs)
            first[node] = least + (bool(kinds) and kinds[0] != kind_of_stage(least))
            return
        if is_free:
            self.free.add(node)
        after[node] = max((first.get(x, after.get(x, -1)) for x in node.inputs), default=-1)

    def _is_for(self, node: Node, stage: int) -> bool:
        return node in self._first and kind_of_stage(self._first[node]) == kind_of_stage(stage)

    def _have_one_kind(self, node: Node, user: Node) -> bool:
        return user in self._first and self._is_for(node, self._first[user])

    def _closure(self, ends: Collection[Node], stage: int) -> list[Node]:
        """With all that they need and that this stage could compute."""
        return in_order(ends, stops=lambda node: not self._is_for(node, stage))

    def _supplier(self, node: Node, stage: int) -> int:
        return self._home[node] if self._home[node] < stage else self._first[node]

    def _rows(self, node: Node) -> int:
        place = self._domains.places.get(node)
        return _ROWS_PER_TARGET if place and place[0] in self._many else 1

    def _computed(self, closure: Sequence[Node], stage: int) -> list[Node]:
        """What a stage computes itself, at the least cost."""
        if all(self._first[node] == stage for node in closure):
            return list(closure)
        network = Network()
        for node in closure:
            if node in self.leaving[stage]:
                network.connect("source", (node, "computed"), math.inf)
            handed = ASIDE_COST["kept"] * row_size(node) * self._rows(node)
            is_early = self._first[node] < stage
            network.connect((node, "needed"), (node, "computed"), handed if is_early else math.inf)
            # Work that no earlier stage needs has to be done once, wherever that is.
            if self._home[node] < stage:
                rows = max(map(self._rows, (node, *node.inputs)))
                network.connect((node, "computed"), "sink", cost_of(node) * rows)
            for each in node.inputs:
                if self._is_for(each, stage):
                    network.connect((node, "computed"), (each, "needed"), math.inf)
        side = network.source_side("source", "sink")
        return [node for node in closure if (node, "computed") in side]

    def _fill(self, stage: int) -> None:
        """All later stages have been filled."""
        members = self._computed(self._closure(self.leaving[stage], stage), stage)
        self.members[stage] = members
        for node in {each for member in members for each in member.inputs}.difference(members):
            if self._is_for(node, stage):
                self.leaving[self._supplier(node, stage)].add(node)
