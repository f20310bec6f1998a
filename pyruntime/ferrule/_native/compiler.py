"""From a front end's program to a variant of a plan."""

from __future__ import annotations

from ferrule._native import rows
from ferrule._native.errors import NotLowerable
from ferrule._native.format import Data, Variant
from ferrule._native.ir import Program
from ferrule._native.passes.simplify import simplify


def schedule(program: Program, data: Data) -> Variant:
    variant = rows.whole(simplify(program), data)
    if variant is None:
        raise NotLowerable("its work is not made of narrow, independent rows of reals")
    return variant
