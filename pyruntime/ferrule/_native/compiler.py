"""From a front end's program to a variant of a plan."""

from __future__ import annotations

from ferrule._native import rows
from ferrule._native.format import Data, Variant
from ferrule._native.ir import Program
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.passes import axes, noise
from ferrule._native.passes.bands import bands_of
from ferrule._native.passes.simplify import simplify
from ferrule._native.tensors import tensor_variant


@keeps_conditions
def schedule(program: Program, data: Data) -> Variant:
    """Noise that has not been given a key is drawn by the count of calls."""
    program = simplify(noise.expand(program))
    variant = rows.whole(program, data)
    if variant is not None:
        return variant
    parted = rows.partition(program, data)
    return tensor_variant(parted, data, axes.independent(program), list(bands_of(parted)))
