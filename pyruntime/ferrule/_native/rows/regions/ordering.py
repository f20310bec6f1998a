"""Orders the batches of a sweep so that values are used while they are still in cache."""

from __future__ import annotations

import collections
from typing import Sequence

import numpy as np

from ferrule._native.rows.regions.batches import Batch, Sums, Write, owners_of, sources_of

#: Sums that make more lines than this between other steps are cut into tiles of about so many.
_MANY_LINES, _TILE_LINES, _MOST_TILES = 3000, 64, 256


def _depth_first(batches: Sequence[Batch], sources: Sequence[list[int]]) -> list[int]:
    """From the writes, each of which goes as soon as it can."""
    writes = [number for number, batch in enumerate(batches) if isinstance(batch, Write)]
    waiting = collections.defaultdict(list)
    for number in writes:
        for source in sources[number]:
            waiting[source].append(number)
    done: dict[int, None] = {}
    pending = writes[::-1]
    while pending:
        number = pending[-1]
        lacking = [source for source in sources[number] if source not in done]
        if lacking:
            # What has no inputs can wait until just before its use.
            pending += sorted(lacking, key=lambda source: (bool(sources[source]), -source))
            continue
        done[pending.pop()] = None
        done.update((w, None) for w in waiting[number] if all(s in done for s in sources[w]))
    return list(done)


def _phases(
    batches: Sequence[Batch], sources: Sequence[list[int]], order: list[int]
) -> list[list[Batch]]:
    """Sums and other batches by turns, each as late as it can be."""
    distances = dict.fromkeys(order, 0)
    for number in reversed(order):
        distances[number] += distances[number] % 2 != isinstance(batches[number], Sums)
        for source in sources[number]:
            distances[source] = max(distances[source], distances[number])
    found = collections.defaultdict(list)
    for number in order:
        found[distances[number]].append(batches[number])
    return [found[distance] for distance in sorted(found, reverse=True)]


def _components(phase: Sequence[Sums], element_count: int) -> np.ndarray:
    """For each element, the first of those that the phase connects it with."""
    is_inside = owners_of(phase, element_count) >= 0
    readers = np.concatenate([np.repeat(sums.outputs, 3 * sums.counts) for sums in phase])
    read = np.concatenate([sums.factors.ravel() for sums in phase])
    ends, labels = np.stack([readers, read])[:, is_inside[read]], np.arange(element_count)
    while (ends := ends[:, ends[0] != ends[1]]).size:
        labels[ends.max(0)] = ends.min(0)
        while not np.array_equal(labels, jumped := labels[labels]):
            labels = jumped
        ends = labels[ends]
    return labels


def _is_large(phase: Sequence[Batch]) -> bool:
    return isinstance(phase[0], Sums) and sum(sums.outputs.size for sums in phase) > _MANY_LINES


def _tiled(phase: Sequence[Sums], element_count: int) -> list[Batch]:
    """What has nothing to do with the rest, such as one channel, goes through all sums at once."""
    labels = _components(phase, element_count)
    sizes = np.bincount(np.concatenate([labels[sums.outputs] for sums in phase]))
    tiles = (np.cumsum(sizes) - sizes) // max(_TILE_LINES, sizes.sum() // _MOST_TILES)
    parts = []
    for sums in phase:
        own = tiles[labels[sums.outputs]]
        parts += [(tile, sums.part(own == tile)) for tile in np.unique(own)]
    return [part for _, part in sorted(parts, key=lambda pair: pair[0])]


def in_cache_order(batches: Sequence[Batch], element_count: int) -> list[Batch]:
    sources = sources_of(batches, element_count)
    order = _depth_first(batches, sources)
    phases = _phases(batches, sources, order)
    if not any(map(_is_large, phases)):
        return [batches[number] for number in order]
    tiled = (_tiled(p, element_count) if _is_large(p) else p for p in phases)  # type: ignore[arg-type]
    return [batch for phase in tiled for batch in phase]
