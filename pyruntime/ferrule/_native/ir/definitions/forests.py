"""The `forest` primitive: for each row, the sum of the leaves that it reaches in some trees.

Its inputs are the rows and four tables. A row first gets a *key* for each *column*, which is a
feature with the thresholds that it is compared with. All tests are then on integers of 32 bits.

- `columns`: the feature, and whether a missing value counts as the least or as the greatest.
- `cuts`: nodes of 64 bytes, which hold ascending thresholds of the rows' kind and end in a link.
  The columns' own come first. The link plus the count of thresholds below the feature is the next
  node. After `cut_levels` at most, that is beyond the nodes by the feature's rank, counted from 1.
- `blocks`: four levels of a tree, as 15 tests and a link. The trees' own come first. A test holds
  the rank of its threshold, counted from 1, above the bits of its column. It is *passed* if the
  feature is greater. The tests that a row has passed so far, the first as the lowest bit, count its
  place in the next level, and in the end its *exit*. Link plus exit is the row's next block.
- `leaves`: a row of values for each number beyond the blocks.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ferrule._native.ir.evaluate import Call
from ferrule._native.ir.node import Node
from ferrule._native.ir.sizes import Shape
from ferrule._native.ir.table import define

BLOCK_LEVELS, NODE_BYTES = 4, 64


def column_bits(columns: int) -> int:
    return max((columns - 1).bit_length(), 5)


def forest(x: Node, tables: Sequence[Node], trees: int, cut_levels: int) -> Node:
    leaves = tables[-1]
    shape = (x.shape[0], leaves.shape[1])
    return x.graph.node(
        "forest", [x, *tables], leaves.dtype, shape, trees=trees, cut_levels=cut_levels
    )


def _shape(node: Node, x: Node, columns: Node, cuts: Node, blocks: Node, leaves: Node) -> Shape:
    found = [(each.dtype, *each.shape[1:]) for each in (columns, cuts, blocks)]
    assert found == [("int64", 2), ("int64", 8), ("int64", 8)], "it has no tables"
    return (x.shape[0], leaves.shape[1])


def _ranks(x: np.ndarray, columns: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    cuts, values = np.ascontiguousarray(cuts), x[:, columns[:, 0]]
    thresholds, links = cuts.view(x.dtype)[:, :-1], cuts.view("uint32")[:, -1]
    at = np.tile(np.arange(len(columns)), (len(x), 1))
    while (is_open := at < len(cuts)).any():
        below = (thresholds[at * is_open] < values[..., None]).sum(-1)
        at = np.where(is_open, links[at * is_open] + below, at)
    return np.where(np.isnan(values), columns[:, 1] - 1, at - len(cuts))


def _sum(
    call: Call,
    x: np.ndarray,
    columns: np.ndarray,
    cuts: np.ndarray,
    blocks: np.ndarray,
    leaves: np.ndarray,
) -> np.ndarray:
    bits, blocks = column_bits(len(columns)), np.ascontiguousarray(blocks).view("uint32")
    keys = (_ranks(x.astype(call.node.inputs[0].dtype), columns, cuts) << bits).astype("uint32")
    at = np.tile(np.arange(call.node["trees"]), (len(x), 1))
    while (is_open := at < len(blocks)).any():
        own, exits = at * is_open, np.zeros_like(at)
        for level in range(BLOCK_LEVELS):
            tests = blocks[own, 2**level - 1 + exits]
            exits += (np.take_along_axis(keys, tests % 2**bits, 1) > tests) * 2**level
        at = np.where(is_open, blocks[own, -1] + exits, at)
    return leaves[at - len(blocks)].sum(1, "float64")


# fmt: off
define(
    "forest", "lookup", "trees", "cut_levels",
    dtype=lambda node, *inputs: inputs[-1].dtype,
    shape=_shape,
    meaning=_sum,
    build=lambda node, x, *tables: forest(x, tables, **node.attributes),
    tangent=lambda node, changes: None,  # It is flat between its steps.
    adjoint=lambda node, adjoint, _: None,
    stacked=None,
    touched=lambda node: [1],
)
