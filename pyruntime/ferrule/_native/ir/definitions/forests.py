"""The `forest` primitive: for each row, the sum of the leaves that it reaches in some trees.

Its inputs are the rows in float64, a table of `NODE`s as pairs of int64, and a row of values for
each leaf. The table starts with the roots. A row goes from a node to its first child if its feature
is at most the threshold, and else to the node after that one. A leaf leads to itself in this way:
its threshold is a NaN, whose low half is the leaf's number.
"""

from __future__ import annotations

import numpy as np

from ferrule._native.ir.evaluate import Call
from ferrule._native.ir.node import Node
from ferrule._native.ir.sizes import Shape
from ferrule._native.ir.table import define

NODE = np.dtype([("threshold", "<f8"), ("first_child", "<u4"), ("feature", "<u4")])
LEAF_BITS = 0x7FF8 << 48


def forest(x: Node, nodes: Node, leaves: Node, trees: int) -> Node:
    shape = (x.shape[0], leaves.shape[1])
    return x.graph.node("forest", [x, nodes, leaves], leaves.dtype, shape, trees=trees)


def _shape(node: Node, x: Node, nodes: Node, leaves: Node) -> Shape:
    assert (x.dtype, nodes.dtype, nodes.shape[1:]) == ("float64", "int64", (2,)), "it has no table"
    return (x.shape[0], leaves.shape[1])


def _sum(call: Call, x: np.ndarray, nodes: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    table = np.ascontiguousarray(nodes).view(NODE)[:, 0]
    at = np.tile(np.arange(call.node["trees"]), (len(x), 1))
    while True:
        node = table[at]
        is_first = np.take_along_axis(x, node["feature"].astype("int64"), 1) <= node["threshold"]
        at, before = node["first_child"] + (~is_first).astype("uint32"), at
        if np.array_equal(at, before):
            return leaves[nodes[at, 0] - LEAF_BITS].sum(1, "float64")


# fmt: off
define(
    "forest", "lookup", "trees",
    dtype=lambda node, x, nodes, leaves: leaves.dtype,
    shape=_shape,
    meaning=_sum,
    build=lambda node, x, nodes, leaves: forest(x, nodes, leaves, node["trees"]),
    tangent=lambda node, changes: None,  # It is flat between its steps.
    adjoint=lambda node, adjoint, _: None,
    stacked=None,
    touched=lambda node: [1],
)
