"""Orders the batches of a sweep so that values are used while they are still in cache."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.rows.regions.batches import Batch, Write, sources_of


def in_cache_order(batches: Sequence[Batch], element_count: int) -> list[Batch]:
    """Depth first from the writes, each of which goes as soon as it can."""
    sources = sources_of(batches, element_count)
    writes = [number for number, batch in enumerate(batches) if isinstance(batch, Write)]
    waiting: dict[int, list[int]] = {number: [] for number in range(len(batches))}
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
    return [batches[number] for number in done]
