"""From a front end's program to a variant of a plan."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrule._native import rows
from ferrule._native.format import Data, PortFlag, Variant, VariantFlag
from ferrule._native.ir import Node, Program, in_order
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.passes import axes, noise
from ferrule._native.passes.bands import bands_of
from ferrule._native.passes.precision import narrowed, rounded, rounds
from ferrule._native.passes.simplify import simplify
from ferrule._native.tensors import pairwise, tensor_variant

#: The rows back end repeats a row for each direction through tables, which beyond this many values
#: outweigh the weights and gain no speed.
_MOST_STACKED = 1024
_FEW_MAPS = 2
_MANY_POINTS = 32


def _row_size(node: Node) -> int:
    return math.prod(n for n in node.shape if isinstance(n, int))


def _has_wide_rows(program: Program) -> bool:
    return any(_row_size(x) > _MOST_STACKED for x in in_order(program.roots) if not x.is_constant)


def _meets_many_points(program: Program) -> bool:
    """As a Gaussian process does. Vectors then run better along its points than across rows."""
    products = filter(None, map(pairwise.as_product, in_order(program.roots)))
    return any(_row_size(each) >= _MANY_POINTS for each in products if not each.is_constant)


def _only_moves_rows(program: Program) -> bool:
    """Whether there is too little work on gathered or scattered rows to repay a region, which
    transposes them."""
    nodes = [node for node in in_order(program.roots) if node.is_real and not node.is_constant]
    if any(node.op in ("contract", "exchange") for node in nodes):
        return False
    return sum(node.op in ("map", "reduce") for node in nodes) <= _FEW_MAPS


@keeps_conditions
def schedule(
    program: Program, data: Data, is_jacobian: bool = False, precision: str = "model"
) -> Variant:
    """Noise that has not been given a key is drawn by the count of calls."""
    exact = noise.expand(program)
    narrow = exact if precision == "model" else narrowed(exact)
    program = rounded(simplify(narrow)) if precision == "bfloat16" else simplify(narrow)
    is_too_wide = (is_jacobian and _has_wide_rows(program)) or _meets_many_points(program)
    variant = None if is_too_wide else rows.whole(program, data, only_if_quicker=True)
    parted = program if variant or _only_moves_rows(program) else rows.partition(program, data)
    variant = variant or _tensor_variant(program, parted, data)
    flags = VariantFlag.NARROWED * (narrow is not exact)
    flags |= VariantFlag.ROUNDS * (precision == "bfloat16" and rounds(parted))
    results = tuple(
        port._replace(flags=PortFlag.REAL16) if port.key in program.half_results else port
        for port in variant.results
    )
    return replace(variant, flags=variant.flags | flags, results=results)


def _tensor_variant(program: Program, parted: Program, data: Data) -> Variant:
    if any(node.op == "exchange" for node in in_order(parted.roots)):
        return tensor_variant(parted, data)  # Each chunk would make the exchanges again.
    return tensor_variant(parted, data, axes.independent(program), list(bands_of(parted)))
