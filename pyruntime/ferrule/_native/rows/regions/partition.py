"""Finds the regions of a program, and puts a node of op "rows" in the place of each."""

from __future__ import annotations

import math
from typing import Callable, Optional, Sequence

from ferrule._native.format import Data
from ferrule._native.ir import Node, Program, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import Replacements, remake, replay
from ferrule._native.rows.numbering import can_number, has_valid_index, row_shape
from ferrule._native.rows.regions.builder import RegionBuilder
from ferrule._native.rows.regions.domains import Domains
from ferrule._native.rows.regions.factors import by_factors, row_size
from ferrule._native.rows.regions.functions import with_tables
from ferrule._native.rows.regions.lookups import by_lookup
from ferrule._native.rows.regions.stages import Stages, kind_of_stage

#: The limit for one row: of an array's elements, and of the terms of a product whose factors both
#: vary. Beyond it a row is wide enough for the tensor executor.
_MAX_VALUES = 1 << 18

Rewrite = Callable[[Node], Optional[Node]]


def _is_narrow(node: Node) -> bool:
    varying = [each for each in (node, *node.inputs) if not each.is_constant]
    shapes = [each.shape for each in varying]
    if node.op == "contract" and len(varying) == 3:
        shapes.append(p.broadcast_shape(node.inputs))
    return all(math.prod(row_shape(shape, {})) <= _MAX_VALUES for shape in shapes)


def _fits_a_region(node: Node, domains: Domains) -> bool:
    if node.is_constant:
        return False
    if node.op == "tabulated":
        return True
    if node.op in families.INDEXED and node in domains.links:
        return row_size(node) <= _MAX_VALUES
    if node not in domains.followed or not node.inputs or not can_number(node):
        return False
    if node.op == "cast" and node.is_real and node.inputs[0].is_real:
        return False
    if node.op in families.INDEXED and not has_valid_index(node):
        return False
    varying = (each for each in (node, *node.inputs) if not each.is_constant)
    return _is_narrow(node) and all(map(domains.can_enter, varying))


def _rewritten(program: Program, domains: Domains, rewrite: Rewrite) -> Program | None:
    """With those products of regions replaced that `rewrite` takes, if there are any."""
    products = (n for n in in_order(program.roots) if n.op == "contract" and not n.is_constant)
    chosen = {node for node in products if node in domains.followed and rewrite(node)}

    def rule(node: Node, inputs: Sequence[Node]) -> Node | None:
        return rewrite(remake(node, inputs)) if node in chosen else None

    return program.rewritten(rule) if chosen else None


def partition(program: Program, data: Data) -> Program:
    nodes = in_order(program.roots)
    domains = Domains(nodes)
    if not domains.symbols:
        return program

    def factored(node: Node) -> Node | None:
        """Only a region gains from zeros."""
        return by_factors(node, _MAX_VALUES) if _is_narrow(node) else None

    for rewrite in (factored, by_lookup):
        if changed := _rewritten(program, domains, rewrite):
            return partition(changed, data)
    # A region's sizes must be known before it starts.
    outside = set(in_order(program.measures.values()))
    if changed := with_tables(program, domains, outside):
        return partition(changed, data)
    stages = Stages(
        program.roots, lambda node: node not in outside and _fits_a_region(node, domains), domains
    )
    truncated = {node.inputs[0] for node in nodes if node.op == "cast" and node.dtype == "int64"}

    new: Replacements = {}
    for stage, own in sorted(stages.members.items()):
        replay([node for node, after in stages.after.items() if after < stage], new)
        builder = RegionBuilder(
            own, stages.free, stages.leaving[stage], truncated, kind_of_stage(stage), domains, new
        )
        new.update(builder.build(data))
    replay(stages.after, new)
    return program.with_roots([new[root] for root in program.roots])
