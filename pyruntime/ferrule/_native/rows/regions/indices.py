"""Brings the indices of a region into one form, so that equal ones are the same node."""

from __future__ import annotations

from typing import Collection

from ferrule._native.builders.indexing import from_start
from ferrule._native.ir import Node, Size, in_order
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

    def is_end(node: Node) -> bool:
        return node.count == 1 or node.op not in ("map", "reshape")

    vectors: dict[Node, Node] = {}

    def vector_of(node: Node) -> Node:
        return vectors.get(node) or p.reshape(node, [1 if node.count == 1 else rows])

    for node in in_order([x], stops=is_end):
        inputs = list(map(vector_of, node.inputs))
        vectors[node] = remake(node, inputs) if node.op == "map" else inputs[0]
    return vector_of(x)


def without_needless_wraps(uses: Collection[tuple[Node, Size]]) -> dict[tuple[Node, Size], Node]:
    """For indices with the extents that they name. One that counts negative values from the end
    may be the plain index, if that is used too: then a negative value fails the call anyway."""
    return {(from_start(index, extent), extent): index for index, extent in uses}
