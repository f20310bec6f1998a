"""Brings the indices of a region into one form, so that equal ones are the same node."""

from __future__ import annotations

from typing import Collection

from ferrule._native.builders.indexing import from_start
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake


def index_columns(index: Node, outer: int, rows: Size, inner: int) -> list[Node]:
    """The vectors along `rows` of an index whose elements are [outer, rows, inner]."""
    parts = [p.narrow(p.reshape(index, [outer, rows * inner]), 0, i, 1) for i in range(outer)]
    matrices = [p.reshape(part, [rows, inner]) for part in parts]
    return [
        _as_vector(p.narrow(matrix, 1, j, 1), rows) for matrix in matrices for j in range(inner)
    ]


def _as_vector(x: Node, rows: Size) -> Node:
    """Elementwise work on it is then done on vectors too."""
    while x.op == "reshape":
        x = x.inputs[0]
    if x.count == 1:
        return p.reshape(x, [1])
    if x.op == "map":
        return remake(x, [_as_vector(each, rows) for each in x.inputs])
    return p.reshape(x, [rows])


def without_needless_wraps(uses: Collection[tuple[Node, Size]]) -> dict[tuple[Node, Size], Node]:
    """For indices with the extents that they name. One that counts negative values from the end
    may be the plain index, if that is used too: then a negative value fails the call anyway."""
    return {(from_start(index, extent), extent): index for index, extent in uses}
