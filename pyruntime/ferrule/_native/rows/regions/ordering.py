"""Orders the batches of a sweep so that values are used while they are still in cache."""

from __future__ import annotations

import collections
import itertools
from typing import Sequence

import numpy as np

from ferrule._native.rows.regions.batches import (
    Batch,
    Map,
    Sums,
    Write,
    joined,
    owners_of,
    sources_of,
)

#: Sums that make more lines than this decide the order of a whole sweep.
_MANY_LINES = 3000
#: A tile has about so many lines. A batch with fewer outputs than `_WIDE` would join all tiles.
_TILE_LINES, _MOST_TILES, _WIDE = 48, 256, 24


def _depth_first(batches: Sequence[Batch], sources: Sequence[list[int]]) -> list[int]:
    """From the writes, each of which goes as soon as it can."""
    writes = [n for n, b in enumerate(batches) if any(isinstance(move, Write) for move in b.moves)]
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


def _components(phase: Sequence[Batch], element_count: int) -> np.ndarray:
    """For each element, the first of those that the phase connects it with."""
    is_inside = owners_of(phase, element_count) >= 0
    pairs = [(batch.outputs, *batch.reads) for batch in phase]
    readers = np.concatenate([outputs[places] for outputs, _, places in pairs])
    read = np.concatenate([inputs for _, inputs, _ in pairs])
    return joined(np.stack([readers, read])[:, is_inside[read]], element_count)


def _is_large(phase: Sequence[Batch]) -> bool:
    return isinstance(phase[0], Sums) and sum(sums.outputs.size for sums in phase) > _MANY_LINES


def _can_tile(batch: Batch) -> bool:
    return isinstance(batch, (Sums, Map)) and batch.outputs.size >= _WIDE


def _tiled(phase: Sequence[Batch], element_count: int) -> list[Batch]:
    """What is apart from the rest, such as one channel, goes through all batches at once."""
    if len(phase) == 1:
        return list(phase)
    labels = _components(phase, element_count)
    sizes = np.bincount(np.concatenate([labels[batch.outputs] for batch in phase]))
    tiles = (np.cumsum(sizes) - sizes) // max(_TILE_LINES, sizes.sum() // _MOST_TILES)
    parts = []
    for batch in phase:
        own = tiles[labels[batch.outputs]]
        parts += [(tile, batch.part(own == tile)) for tile in np.unique(own)]
    return [part for _, part in sorted(parts, key=lambda pair: pair[0])]


def in_cache_order(batches: Sequence[Batch], element_count: int) -> list[Batch]:
    sources = sources_of(batches, element_count)
    order = _depth_first(batches, sources)
    phases = _phases(batches, sources, order)
    if any(map(_is_large, phases)):
        phases = [_tiled(phase, element_count) if _is_large(phase) else phase for phase in phases]
    else:
        runs = itertools.groupby((batches[number] for number in order), _can_tile)
        phases = [_tiled(list(run), element_count) if can else list(run) for can, run in runs]
    return [batch for phase in phases for batch in phase]
