"""Short sums over all pairs of two sets of points, as for their distances. Written out term by
term, they have their vectors along the points, and not along the few coordinates."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.ir import Node, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import replay
from ferrule._native.views import typical

_MOST_TERMS, _MOST_MAPS, _LEAST_POINTS = 8, 3, 16


def written_out(source: Node, axes: Sequence[int]) -> Node | None:
    """The sum of `source` along the axes, or None if it is not such a sum."""
    if not source.is_real or source.rank < 3 or tuple(axes) != (source.rank - 1,):
        return None
    points, count = source.shape[-2:]
    if (
        not isinstance(count, int)
        or not 1 < count <= _MOST_TERMS
        or typical(points) < _LEAST_POINTS
    ):
        return None
    maps = in_order([source], stops=lambda node: node.op != "map" or node.shape != source.shape)
    leaves = {each for node in maps for each in node.inputs} - set(maps)
    if not 0 < len(maps) <= _MOST_MAPS or any(
        p.unexpanded(x).shape == source.shape for x in leaves
    ):
        return None

    def term(index: int) -> Node:
        def part_of(leaf: Node) -> Node:
            is_spread = leaf.shape[-1:] != (count,)
            return leaf if is_spread else p.narrow(leaf, leaf.rank - 1, index, 1)

        return replay(maps, {leaf: part_of(leaf) for leaf in leaves})[source]

    # By halves, as a fold adds the lanes of a vector.
    terms, half = list(map(term, range(count))), _MOST_TERMS // 2
    while half:
        terms = [
            x + terms[i + half] if i + half < len(terms) else x for i, x in enumerate(terms[:half])
        ]
        half //= 2
    return terms[0] + 0
