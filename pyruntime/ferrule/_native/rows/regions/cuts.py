"""The minimum cut of a network, by Dinic's algorithm."""

from __future__ import annotations

import collections
from typing import Hashable

_NEGLIGIBLE = 1e-9


class Network:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = collections.defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._room[start][end] = capacity
        self._room[end].setdefault(start, 0)

    def source_side(self, source: Hashable, sink: Hashable) -> set[Hashable]:
        """The smallest such side of a minimum cut, which must be finite."""
        while sink in (depths := self._depths(source)):
            self._saturate(source, sink, depths)
        return set(depths)

    def _depths(self, source: Hashable) -> dict[Hashable, int]:
        depths, queue = {source: 0}, [source]
        for vertex in queue:
            for other, room in self._room[vertex].items():
                if room > _NEGLIGIBLE and other not in depths:
                    depths[other] = depths[vertex] + 1
                    queue.append(other)
        return depths

    def _saturate(self, source: Hashable, sink: Hashable, depths: dict[Hashable, int]) -> None:
        room = self._room
        onward = {v: [w for w in room[v] if depths.get(w) == depths[v] + 1] for v in depths}
        path = [source]
        while path:
            vertex = path[-1]
            if vertex == sink:
                flow = min(room[a][b] for a, b in zip(path, path[1:]))
                for a, b in zip(path, path[1:]):
                    room[a][b] -= flow
                    room[b][a] += flow
                path = [source]
            elif not onward[vertex]:
                path.pop()
                if path:
                    onward[path[-1]].pop()
            elif room[vertex][onward[vertex][-1]] > _NEGLIGIBLE:
                path.append(onward[vertex][-1])
            else:
                onward[vertex].pop()
