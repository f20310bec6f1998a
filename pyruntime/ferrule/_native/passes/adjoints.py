"""Adds up what the uses of one value hand back to it, with no work on zeros."""

from __future__ import annotations

from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import plus
from ferrule._native.ir.regions import Region, common_axis, cuts_of, zeros

#: Overlapping runs are cut into pieces only while that keeps the graph's size linear.
_MOST_PIECES_PER_RUN = 4


class Adjoint:
    def __init__(self, of: Node) -> None:
        self._of = of
        self._whole: Node | None = None
        self._parts: dict[Region, Node] = {}

    def add(self, value: Node, region: Region | None = None) -> None:
        if region is None:
            self._whole = plus(self._whole, value)
        else:
            self._parts[region] = self._parts[region] + value if region in self._parts else value

    def total(self) -> Node | None:
        if not self._parts:
            return self._whole
        joined = self._joined()
        return self._updated() if joined is None else plus(self._whole, joined)

    def _joined(self) -> Node | None:
        """The parts as one concat, if they are runs along one axis."""
        x, regions = self._of, list(self._parts)
        axis = common_axis(regions, x.shape)
        cuts = None if axis is None else cuts_of(regions, axis, x.shape[axis], x.graph.conditions)
        if axis is None or cuts is None:
            return None
        place = {cut: index for index, cut in enumerate(cuts)}
        spans = [
            range(place[r.starts[axis]], place[r.starts[axis] + r.shape[axis]]) for r in regions
        ]
        if sum(map(len, spans)) > _MOST_PIECES_PER_RUN * len(spans):
            return None
        if self._whole is not None and len(set().union(*spans)) < len(cuts) - 1:
            return None
        counts = [stop - start for start, stop in zip(cuts, cuts[1:])]
        pieces: list[Node | None] = [None] * len(counts)
        for (region, value), span in zip(self._parts.items(), spans):
            for index in span:
                piece = p.narrow(value, axis, cuts[index] - region.starts[axis], counts[index])
                pieces[index] = plus(pieces[index], piece)
        gaps = (zeros(x, p.replaced(x.shape, axis, count)) for count in counts)
        return p.concat([piece or gap for piece, gap in zip(pieces, gaps)], axis)

    def _updated(self) -> Node:
        total, conditions = self._whole or zeros(self._of), self._of.graph.conditions
        written: list[Region] = []
        for region, value in self._parts.items():
            if self._whole or not all(region.misses(other, conditions) for other in written):
                value = region.read(total) + value
            total = region.write(total, value)
            written.append(region)
        return total
