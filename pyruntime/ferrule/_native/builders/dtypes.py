"""The dtypes of models that the graph holds in wider ones."""

from __future__ import annotations

from ferrule._native.builders import halves, integers
from ferrule._native.builders.halves import HALVES
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.node import DTYPES

NARROWER = (*integers.NARROW, *HALVES)
HELD = (*DTYPES, *NARROWER)


def in_graph(dtype: str) -> str:
    return "int64" if dtype in integers.NARROW else "float32" if dtype in HALVES else dtype


def narrowed(x: Node, dtype: str) -> Node:
    """What is left of any values in one of the narrower dtypes."""
    if dtype in HALVES:
        return halves.rounded(x, dtype)
    return integers.wrapped(p.cast(x, "int64"), dtype)
