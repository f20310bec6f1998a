"""Finds the regions of a program, and puts a node of op "rows" in the place of each."""

from __future__ import annotations

import collections
import math
from typing import Sequence

from ferrule._native.format import Data
from ferrule._native.ir import REALS, Node, Program, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import Replacements, remake, replay
from ferrule._native.rows.numbering import can_number, has_valid_index, row_shape
from ferrule._native.rows.regions.builder import RegionBuilder
from ferrule._native.rows.regions.domains import Domains, target_of
from ferrule._native.rows.regions.factors import by_factors

#: Limits for one row: the elements of an array, and the terms of a product whose factors both vary.
#: Beyond them a row is wide enough for the tensor executor.
_MAX_ARRAY, _MAX_TERMS = 1 << 17, 1 << 16
_NARROW_ROW = 32
_VIEWS = families.VIEWS | families.MARKS


def _row_size(shape: Sequence[object]) -> int:
    return math.prod(row_shape(shape, {}))  # type: ignore[arg-type]


def _fits_a_region(node: Node, domains: Domains) -> bool:
    if node.op in families.INDEXED and node in domains.links:
        return _row_size(node.shape) <= _MAX_ARRAY
    if node not in domains.followed or not node.inputs or not can_number(node):
        return False
    if node.op == "cast" and node.is_real and node.inputs[0].is_real:
        return False
    if node.op in families.INDEXED and not has_valid_index(node):
        return False
    both_vary = node.op == "contract" and not any(each.is_constant for each in node.inputs)
    if both_vary and _row_size(p.broadcast_shape(node.inputs)) > _MAX_TERMS:
        return False
    return all(
        _row_size(each.shape) <= _MAX_ARRAY and domains.can_enter(each)
        for each in (node, *node.inputs)
        if not each.is_constant
    )


class _Stages:
    """Each region is a stage, which has one real kind and follows all that it needs."""

    def __init__(self, nodes: Sequence[Node], outside: set[Node], domains: Domains) -> None:
        self.of: dict[Node, int] = {}
        #: Views of what lies outside. Any region may take them in, and none needs to give them out.
        self.free: set[Node] = set()
        #: For the other nodes, the last stage that they need.
        self.after: dict[Node, int] = {}
        for node in nodes:
            least = max(
                (self.of.get(each, self.after.get(each, -1) + 1) for each in node.inputs), default=0
            )
            fits = node not in outside and not node.is_constant and _fits_a_region(node, domains)
            is_free = fits and node.op in _VIEWS and node.inputs[0] not in self.of
            kinds = [each.dtype for each in (node, *node.inputs) if each.is_real]
            if fits and not is_free and (kinds or any(each in self.of for each in node.inputs)):
                self.of[node] = least + (bool(kinds) and kinds[0] != kind_of_stage(least))
                continue
            self.free.update([node] * is_free)
            self.after[node] = max(
                (self.of.get(each, self.after.get(each, -1)) for each in node.inputs), default=-1
            )


def kind_of_stage(stage: int) -> str:
    return REALS[1 - stage % 2]


def _repeated(stages: _Stages, domains: Domains) -> set[Node]:
    """The work on edges that each region does for itself. Exchanges cut a network into a region
    for each layer, between which its wide values would otherwise be stored for all edges."""
    edges = {domains.places[link.inputs[1]][0] for link in domains.links}
    edges -= {domains.places.get(target_of(link), (None,))[0] for link in domains.links}
    sources: dict[Node, set[int]] = {}
    for node, stage in stages.of.items():
        if domains.places[node][0] in edges:
            alike = (x for x in node.inputs if x in sources and stages.of[x] % 2 == stage % 2)
            sources[node] = {stage}.union(*(sources[x] for x in alike))
    # What has gone through more layers would cost more and more to repeat.
    return {
        node
        for node, own in sources.items()
        if len(own) <= (2 if _row_size(node.shape) > _NARROW_ROW else 1)
    }


def _members(
    program: Program, stages: _Stages, repeated: set[Node]
) -> tuple[dict[int, list[Node]], set[Node]]:
    """The nodes of each stage's region, and all that are read from outside their own."""
    members: dict[int, set[Node]] = collections.defaultdict(set)
    leaving = {*program.roots, *(each for node in stages.after for each in node.inputs)}
    readers: dict[Node, set[int]] = collections.defaultdict(set)
    for node, stage in reversed(list(stages.of.items())):
        regions = {s for s in readers[node] if s % 2 == stage % 2} if node in repeated else {stage}
        if readers[node] - regions:
            leaving.add(node)
        for region in regions | ({stage} if node in leaving else set()):
            members[region].add(node)
            for each in node.inputs:
                readers[each].add(region)
    return {s: sorted(own, key=lambda node: node.number) for s, own in members.items()}, leaving


def _factored(node: Node, domains: Domains) -> Node | None:
    """Only a region gains from zeros."""
    is_product = node.op == "contract" and not node.is_constant
    return by_factors(node, _MAX_ARRAY) if is_product and _fits_a_region(node, domains) else None


def partition(program: Program, data: Data) -> Program:
    nodes = in_order(program.roots)
    domains = Domains(nodes)
    if not domains.symbols:
        return program
    if factored := {node for node in nodes if _factored(node, domains)}:

        def rule(node: Node, inputs: Sequence[Node]) -> Node | None:
            return by_factors(remake(node, inputs), _MAX_ARRAY) if node in factored else None

        return partition(program.rewritten(rule), data)
    # A region's sizes must be known before it starts.
    stages = _Stages(nodes, set(in_order(program.measures.values())), domains)
    is_split = any(node.op == "exchange" for node in nodes)
    repeated = _repeated(stages, domains) if is_split else set()
    members, leaving = _members(program, stages, repeated)
    truncated = {node.inputs[0] for node in nodes if node.op == "cast" and node.dtype == "int64"}

    new: Replacements = {}
    for stage, own in sorted(members.items()):
        replay([node for node, after in stages.after.items() if after < stage], new)
        results = {node for node in own if node in leaving and stages.of[node] == stage}
        builder = RegionBuilder(
            own, stages.free, results, truncated, kind_of_stage(stage), domains, new
        )
        new.update(builder.build(data))
    replay(stages.after, new)
    return program.with_roots([new[root] for root in program.roots])
