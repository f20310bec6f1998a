"""Reductions over all pairs of two sets of points, as for their distances, or over a few constants.
Their vectors run along the points: short ones are written out term by term, and squared distances
go through the tiles of a product."""

from __future__ import annotations

import functools
from typing import Sequence

from ferrule._native.ir import Node, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import COMBINING
from ferrule._native.ir.rewrite import replay
from ferrule._native.ir.sizes import product
from ferrule._native.tensors.products import free_axes
from ferrule._native.views import typical

_MOST_TERMS, _MOST_MAPS, _LEAST_POINTS = 8, 3, 16


def written_out(how: str, source: Node, axes: Sequence[int]) -> Node | None:
    """The reduction of `source` along the axes, or None if it is not such a one."""
    if source.rank < 2 or tuple(axes) != (source.rank - 1,):
        return None
    count = source.shape[-1]
    if not isinstance(count, int) or not 1 < count <= _MOST_TERMS:
        return None
    maps = in_order(
        [source],
        stops=lambda node: node.op not in families.ELEMENTWISE or node.shape != source.shape,
    )
    leaves = {each for node in maps for each in node.inputs} - set(maps)
    shapes = [p.unexpanded(x).shape for x in leaves]
    is_one_set = all(shape[-1] == 1 or product(shape[:-1]) == 1 for shape in shapes)
    points = product(source.shape[:-1]) if is_one_set else source.shape[-2]
    if not 0 < len(maps) <= _MOST_MAPS or source.shape in shapes or typical(points) < _LEAST_POINTS:
        return None

    def term(index: int) -> Node:
        def part_of(leaf: Node) -> Node:
            is_spread = leaf.shape[-1:] != (count,)
            return leaf if is_spread else p.narrow(leaf, leaf.rank - 1, index, 1)

        return replay(maps, {leaf: part_of(leaf) for leaf in leaves})[source]

    # By halves, as a fold adds the lanes of a vector.
    terms, half = list(map(term, range(count))), _MOST_TERMS // 2
    combine = functools.partial(p.apply, COMBINING[how])
    while half:
        terms = [
            combine(x, terms[i + half]) if i + half < len(terms) else x
            for i, x in enumerate(terms[:half])
        ]
        half //= 2
    return terms[0] + 0 if how == "sum" and source.is_real else terms[0]


def as_product(node: Node) -> Node | None:
    """For a sum of squared differences between all pairs of two sets of points, the product of
    those sets, which has the same layout."""
    if node.op != "reduce" or node["how"] != "sum" or not node.is_real:
        return None
    (square,) = node.inputs
    if square.attributes.get("function") != "mul" or len(set(square.inputs)) > 1:
        return None
    gap = square.inputs[0]
    if gap.attributes.get("function") != "sub":
        return None
    a, b = map(p.unexpanded, gap.inputs)
    pairs = p.contract(a, b, node["axes"]) if a.rank == b.rank else node
    if pairs.op != "contract" or pairs.inputs != (a, b) or pairs.shape != node.shape:
        return None
    # Where there are weights they alone decide, since the batch must not change a sum's order.
    sides = [side for side in (0, 1) if pairs.inputs[side].is_constant] or [0, 1]
    counts = [typical(product(pairs.shape[i] for i in free_axes(pairs, side))) for side in sides]
    return pairs if min(counts) > 1 and max(counts) >= _LEAST_POINTS else None
