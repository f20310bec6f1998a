"""From a front end's program to a variant of a plan."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrule._native import rows
from ferrule._native.format import Data, PortFlag, Variant, VariantFlag
from ferrule._native.ir import Program, in_order
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.passes import axes, noise
from ferrule._native.passes.bands import bands_of
from ferrule._native.passes.precision import narrowed, rounded, rounds
from ferrule._native.passes.simplify import simplify
from ferrule._native.tensors import tensor_variant

#: The rows back end repeats a row for each direction through tables, which beyond this many values
#: outweigh the weights and gain no speed.
_MOST_STACKED = 1024


def _has_wide_rows(program: Program) -> bool:
    shapes = (node.shape for node in in_order(program.roots) if not node.is_constant)
    return any(math.prod(n for n in each if isinstance(n, int)) > _MOST_STACKED for each in shapes)


@keeps_conditions
def schedule(
    program: Program, data: Data, is_jacobian: bool = False, precision: str = "model"
) -> Variant:
    """Noise that has not been given a key is drawn by the count of calls."""
    exact = noise.expand(program)
    narrow = exact if precision == "model" else narrowed(exact)
    program = rounded(simplify(narrow)) if precision == "bfloat16" else simplify(narrow)
    variant = None if is_jacobian and _has_wide_rows(program) else rows.whole(program, data)
    parted = program if variant else rows.partition(program, data)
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
