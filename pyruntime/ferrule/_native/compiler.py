"""From a front end's program to a variant of a plan."""

from __future__ import annotations

import math

from ferrule._native import rows
from ferrule._native.format import Data, Variant
from ferrule._native.ir import Program, in_order
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.passes import axes, noise
from ferrule._native.passes.bands import bands_of
from ferrule._native.passes.simplify import simplify
from ferrule._native.tensors import tensor_variant

#: The rows back end repeats a row for each direction through tables, which beyond this many values
#: outweigh the weights and gain no speed.
_MOST_STACKED = 1024


def _has_wide_rows(program: Program) -> bool:
    shapes = (node.shape for node in in_order(program.roots) if not node.is_constant)
    return any(math.prod(n for n in each if isinstance(n, int)) > _MOST_STACKED for each in shapes)


@keeps_conditions
def schedule(program: Program, data: Data, is_jacobian: bool = False) -> Variant:
    """Noise that has not been given a key is drawn by the count of calls."""
    program = simplify(noise.expand(program))
    variant = None if is_jacobian and _has_wide_rows(program) else rows.whole(program, data)
    if variant is not None:
        return variant
    parted = rows.partition(program, data)
    if any(node.op == "exchange" for node in in_order(parted.roots)):
        return tensor_variant(parted, data)  # Each chunk would make the exchanges again.
    return tensor_variant(parted, data, axes.independent(program), list(bands_of(parted)))
